load("//tools/build:cc.bzl", "cc_library")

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
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
    ],
)
