load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//faults:defs.bzl", "fault_matrix_test")

cc_library(
    name = "with_bug",
    srcs = ["dialer.cc"],
    hdrs = ["dialer.h"],
    copts = ["-g1"],
    local_defines = ["WITH_BUG"],
    deps = ["//transport/verbs"],
)

cc_library(
    name = "fixed",
    srcs = ["dialer.cc"],
    hdrs = ["dialer.h"],
    deps = ["//transport/verbs"],
)

cc_binary(
    name = "dialer",
    srcs = ["main.cc"],
    deps = [
        ":with_bug",
        "//transport/platform",
        "//transport/verbs/recorder",
    ],
)

fault_matrix_test(
    name = "dialer_faults",
    size = "small",
    srcs = ["dialer_faults.cc"],
    depth = 1,
    plans = glob(["plans/*.plan"]),
    seeds = 0,
    deps = [":fixed"],
)

# The same test before the fix. It fails.
fault_matrix_test(
    name = "dialer_faults_with_bug",
    srcs = ["dialer_faults.cc"],
    depth = 1,
    plans = glob(["plans/*.plan"]),
    seeds = 0,
    tags = ["manual"],
    deps = [":with_bug"],
)
