load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:transport_and_tests"])

cc_library(
    name = "device",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//transport:options",
        "//transport/platform",
        "//transport/verbs",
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
    name = "device_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    tags = ["threads"],
    deps = [
        ":device",
        "//transport/platform",
        "//transport/testing:fake_platform",
        "//transport/verbs:mock",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_googletest//:gtest_main",
    ],
)
