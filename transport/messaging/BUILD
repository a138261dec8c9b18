load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:transport_and_tests"])

cc_library(
    name = "messaging",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//transport:types",
        "//transport/channel",
        "//transport/memory",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
    ],
)

cc_test(
    name = "messaging_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":messaging",
        "//transport/testing:rig",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
    ],
)
