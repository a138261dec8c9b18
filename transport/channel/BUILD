load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:transport_and_tests"])

cc_library(
    name = "channel",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//transport:options",
        "//transport:types",
        "//transport/connection",
        "//transport/device",
        "//transport/memory",
        "//transport/platform",
        "//transport/verbs",
        "//transport/verbs:opcodes",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_test(
    name = "channel_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":channel",
        "//transport/testing:explore",
        "//transport/testing:rig",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_googletest//:gtest_main",
    ],
)
