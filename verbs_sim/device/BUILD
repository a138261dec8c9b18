load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:simulator_and_above"])

cc_library(
    name = "device",
    hdrs = [
        "device_memory.h",
        "fabric.h",
        "fault_points.h",
        "memory.h",
        "object_info.h",
    ],
    deps = [
        "//transport/verbs",
        "//verbs_sim/profile",
        "//verbs_sim/world",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
