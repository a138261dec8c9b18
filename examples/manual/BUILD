load("@rules_cc//cc:defs.bzl", "cc_test")

cc_test(
    name = "manual_test",
    size = "small",
    srcs = ["manual_test.cc"],
    # It reaches no code that other tests do not take through the sanitizers.
    tags = ["no_asan"],
    deps = [
        "//faults",
        "//transport",
        "//transport/verbs/recorder",
        "//verbs_sim",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
    ],
)
