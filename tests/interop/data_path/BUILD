load("//tools/build:cc.bzl", "cc_binary")

# Needs an RDMA device; ../data_path.sh runs it on Soft-RoCE.
cc_binary(
    name = "data_path_test",
    testonly = True,
    srcs = ["data_path_test.cc"],
    deps = [
        "//tests/scenarios",
        "//transport",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
    ],
)
