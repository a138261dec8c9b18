load("@rules_cc//cc:defs.bzl", "cc_library")
load("//faults:defs.bzl", "fault_matrix_test")

# A library, so that it is built with everything else.
cc_library(
    name = "matrix",
    srcs = ["cache_faults.cc"],
    copts = ["-g1"],
    deps = [
        "//faults:testing",
        "//transport/verbs",
    ],
    alwayslink = True,
)

# Manual, because it finds the bug and so fails.
fault_matrix_test(
    name = "cache_faults",
    size = "small",
    tags = ["manual"],
    deps = [":matrix"],
)
