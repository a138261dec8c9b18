load("//tools/build:cc.bzl", "cc_binary")

# Needs an RDMA device; ../workloads.sh runs it on Soft-RoCE.
cc_binary(
    name = "workloads_test",
    testonly = True,
    srcs = [
        "turns.h",
        "workloads_test.cc",
    ],
    deps = [
        "//tests/workloads:generator",
        "//tests/workloads:model",
        "//tests/workloads:runner",
        "//transport",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
        "@com_google_googletest//:gtest_main",
    ],
)
