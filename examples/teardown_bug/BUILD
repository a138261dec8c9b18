load("@rules_cc//cc:defs.bzl", "cc_library")
load("//faults:defs.bzl", "fault_matrix_test")

# Manual, because it finds the bug and so fails.
fault_matrix_test(
    name = "session_faults",
    size = "small",
    srcs = ["session_faults.cc"],
    tags = ["manual"],
    deps = ["//transport/verbs"],
)

# The same matrix, for `faultline demo`.
cc_library(
    name = "matrix",
    srcs = ["session_faults.cc"],
    copts = ["-g1"],
    visibility = ["//:tools_and_tests"],
    deps = [
        "//faults:testing",
        "//transport/verbs",
    ],
    alwayslink = True,
)
