load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "promises_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//faults/apply",
        "//faults/inject",
        "//faults/plan",
        "//tests/scenarios",
        "//tests/transport:pair",
        "//transport",
        "//transport/verbs",
        "//verbs_sim",
        "//verbs_sim/device",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_googletest//:gtest_main",
    ],
)
