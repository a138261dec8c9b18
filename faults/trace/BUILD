load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "reader",
    srcs = [
        "recording.cc",
        "trace.cc",
        "trace_decoder.cc",
        "trace_decoder.h",
        "trace_line.cc",
    ],
    hdrs = [
        "recording.h",
        "trace.h",
        "trace_line.h",
    ],
    deps = [
        "//text",
        "//transport/verbs",
        "//transport/verbs/recorder:record",
        "//transport/verbs/recorder:trace_writer",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
        "@rapidjson",
        "@rdma_core//:headers",
    ],
)

cc_library(
    name = "diagnosis",
    srcs = [
        "call_player.cc",
        "call_player.h",
        "diagnosis.cc",
        "replay.cc",
        "replay_device.cc",
        "traffic.cc",
        "traffic.h",
        "wording.cc",
    ],
    hdrs = [
        "diagnosis.h",
        "replay.h",
        "replay_device.h",
        "wording.h",
    ],
    deps = [
        ":reader",
        "//faults/plan",
        "//faults/report:text",
        "//transport/verbs",
        "//transport/verbs:traits",
        "//transport/verbs/recorder:record",
        "//verbs_sim:fabric",
        "//verbs_sim:internal",
        "//verbs_sim/profile",
        "//verbs_sim/world",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@rdma_core//:headers",
    ],
)

cc_library(
    name = "to_plan",
    srcs = [
        "to_plan.cc",
    ],
    hdrs = ["to_plan.h"],
    deps = [
        ":diagnosis",
        ":reader",
        "//faults/plan",
        "//transport/verbs",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@rdma_core//:headers",
    ],
)

cc_library(
    name = "report",
    srcs = [
        "pcap.cc",
        "story.cc",
        "timeline.cc",
    ],
    hdrs = [
        "pcap.h",
        "story.h",
        "timeline.h",
    ],
    deps = [
        ":diagnosis",
        ":reader",
        "//faults/report:text",
        "//transport/verbs",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)
