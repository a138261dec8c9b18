load("//tools/build:cc.bzl", "cc_binary", "cc_test")

# Plain libibverbs code. It is the very file that produced the two
# probe-linux-*.tsv, so it must not be edited or formatted.
cc_binary(
    name = "probe",
    srcs = ["probe.c"],
    # The file stays as it was when the kernels' answers were recorded.
    copts = ["-Wno-string-plus-int"],
    deps = ["//verbs_sim:ibverbs"],
)

cc_test(
    name = "probe_test",
    size = "small",
    srcs = ["probe_test.cc"],
    data = glob(["*.tsv"]) + [":probe"],
    deps = [
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
    ],
)
