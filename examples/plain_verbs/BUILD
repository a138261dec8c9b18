load("@rules_cc//cc:defs.bzl", "cc_library")
load("//faults:defs.bzl", "fault_matrix_test")

# Needs only the headers. A service adds @rdma_core//:ibverbs, or -libverbs.
cc_library(
    name = "link",
    srcs = ["link.c"],
    hdrs = ["link.h"],
    deps = ["@rdma_core//:headers"],
)

fault_matrix_test(
    name = "link_faults",
    size = "small",
    srcs = ["link_faults.cc"],
    max_pairs = 200,
    seeds = 50,
    deps = [
        ":link",
        "//verbs_sim:ibverbs",
    ],
)
