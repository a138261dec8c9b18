load("//tools/build:cc.bzl", "cc_library")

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
