load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:tools_and_tests"])

cc_library(
    name = "scenarios",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//transport",
        "//transport/device",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
        "@com_google_googletest//:gtest",
    ],
)
