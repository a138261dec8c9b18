load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:public.bzl", "public_library")

package(default_visibility = ["//:project"])

cc_library(
    name = "trace_writer",
    srcs = [
        "json_line.cc",
        "trace_writer.cc",
    ],
    hdrs = [
        "json_line.h",
        "trace_writer.h",
    ],
    deps = [
        "//transport/verbs",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)

cc_library(
    name = "record",
    srcs = ["record.cc"],
    hdrs = [
        "qp_attribute_fields.h",
        "record.h",
    ],
    deps = [
        "//transport/verbs",
        "//transport/verbs:traits",
        "@com_google_absl//absl/container:inlined_vector",
        "@com_google_absl//absl/strings",
        "@rdma_core//:headers",
    ],
)

cc_library(
    name = "recording_verbs",
    srcs = [
        "recording_verbs.cc",
    ],
    hdrs = [
        "describe.h",
        "recording_verbs.h",
    ],
    visibility = ["//visibility:private"],
    deps = [
        ":record",
        "//transport/verbs",
        "//transport/verbs:events",
        "//transport/verbs:traits",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/strings",
        "@rdma_core//:headers",
    ],
)

cc_library(
    name = "tracing_verbs",
    srcs = ["tracing_verbs.cc"],
    hdrs = ["tracing_verbs.h"],
    deps = [
        ":record",
        ":recording_verbs",
        "//transport/verbs",
    ],
)

public_library(
    name = "recorder",
    visibility = ["//visibility:public"],
    deps = [":internal"],
)

cc_library(
    name = "internal",
    srcs = [
        "fatal_signals.cc",
        "fatal_signals.h",
        "flight_recorder.cc",
        "flight_verbs.cc",
        "flight_verbs.h",
        "history.cc",
        "history.h",
        "operation_ring.h",
    ],
    hdrs = ["flight_recorder.h"],
    # A frame is an eighth of the instructions that a post may cost.
    copts = ["-fomit-frame-pointer"],
    visibility = ["//visibility:private"],
    deps = [
        ":record",
        ":recording_verbs",
        ":trace_writer",
        "//transport/platform",
        "//transport/verbs",
        "//transport/verbs:traits",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)
