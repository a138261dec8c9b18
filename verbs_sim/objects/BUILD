load("//tools/build:cc.bzl", "cc_library")

# What the code around the NIC implements, and what it is told of objects.
cc_library(
    name = "interfaces",
    srcs = ["memory.cc"],
    hdrs = [
        "fault_points.h",
        "memory.h",
        "object_info.h",
    ],
    visibility = ["//:simulator_and_above"],
    deps = [
        "//verbs_sim/checks",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@rdma_core//:headers",
    ],
)
