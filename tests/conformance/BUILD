load("@rules_cc//cc:defs.bzl", "cc_test")

cc_test(
    name = "conformance_test",
    size = "small",
    srcs = [
        "cases.h",
        "conformance_test.cc",
        "differences.cc",
        "error_cases.cc",
        "memory_cases.cc",
        "queue_cases.cc",
        "rig.cc",
        "rig.h",
        "transfer_cases.cc",
    ],
    deps = [
        "//transport/platform",
        "//transport/verbs",
        "//verbs_sim",
        "//verbs_sim/device",
        "//verbs_sim/profile",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
        "@com_google_googletest//:gtest",
    ],
)
