load("//tools/build:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "pair",
    testonly = True,
    srcs = ["pair.cc"],
    hdrs = ["pair.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tests/scenarios",
        "//transport",
        "//verbs_sim:fabric",
        "//verbs_sim:internal",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_googletest//:gtest",
    ],
)

cc_test(
    name = "transport_test",
    size = "medium",
    srcs = [
        "api_test.cc",
        "bad_peer_test.cc",
        "burst_test.cc",
        "callback_test.cc",
        "matching_test.cc",
        "rails_test.cc",
        "recovery_test.cc",
        "service_test.cc",
        "steady_state_test.cc",
    ],
    linkopts = ["-Wl,--wrap=pthread_mutex_lock"],
    deps = [
        ":pair",
        "//transport",
        "//transport/channel",
        "//transport/device",
        "//verbs_sim:fabric",
        "//verbs_sim:internal",
        "@com_google_absl//absl/cleanup",
        "@com_google_googletest//:gtest_main",
    ],
)

cc_test(
    name = "threads_test",
    size = "small",
    srcs = ["threads_test.cc"],
    tags = ["threads"],
    deps = [
        "//tests/scenarios",
        "//transport",
        "//verbs_sim",
        "@com_google_googletest//:gtest_main",
    ],
)
