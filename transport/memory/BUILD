load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:transport_and_tests"])

cc_library(
    name = "memory",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//transport:types",
        "//transport/device",
        "//transport/platform",
        "//transport/verbs",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)

cc_test(
    name = "memory_test",
    size = "small",
    srcs = ["retirement_test.cc"],
    deps = [
        ":memory",
        "@com_google_absl//absl/status",
        "@com_google_googletest//:gtest_main",
    ],
)
