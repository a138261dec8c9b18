load("@rules_cc//cc:defs.bzl", "cc_library")
load("//faults:defs.bzl", "fault_matrix_test")

# Needs only the headers. A service adds -lrdmacm and -libverbs.
cc_library(
    name = "greeter",
    srcs = ["greeter.c"],
    hdrs = ["greeter.h"],
    deps = ["@rdma_cm//:headers"],
)

fault_matrix_test(
    name = "greeter_faults",
    size = "small",
    srcs = ["greeter_faults.cc"],
    deps = [
        ":greeter",
        "//verbs_sim:rdmacm",
    ],
)

cc_library(
    name = "leaky_greeter",
    srcs = ["greeter.c"],
    hdrs = ["greeter.h"],
    copts = ["-DPLANTED_BUG"],
    deps = ["@rdma_cm//:headers"],
)

# Manual, because it finds the planted bug and so fails.
fault_matrix_test(
    name = "leaky_greeter_faults",
    size = "small",
    srcs = ["greeter_faults.cc"],
    tags = ["manual"],
    visibility = ["//:tools_and_tests"],
    deps = [
        ":leaky_greeter",
        "//verbs_sim:rdmacm",
    ],
)
