load("@rules_cc//cc:defs.bzl", "cc_library")
load("//faults:defs.bzl", "fault_matrix_test")

cc_library(
    name = "pinned_buffer",
    srcs = ["pinned_buffer.cc"],
    hdrs = ["pinned_buffer.h"],
    linkopts = ["-ldl"],
    deps = ["@rdma_core//:headers"],
)

fault_matrix_test(
    name = "pinned_buffer_faults",
    size = "small",
    srcs = ["pinned_buffer_faults.cc"],
    linkstatic = True,
    deps = [
        ":pinned_buffer",
        "//verbs_sim:ibverbs",
    ],
)
