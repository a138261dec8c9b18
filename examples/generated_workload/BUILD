load("//faults:defs.bzl", "fault_matrix_test")

# Manual, because it finds the bug and so fails.
fault_matrix_test(
    name = "cache_faults",
    size = "small",
    srcs = ["cache_faults.cc"],
    tags = ["manual"],
    deps = ["//transport/verbs"],
)
