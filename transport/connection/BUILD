load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:transport_and_tests"])

cc_library(
    name = "connection",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "*_test.cc",
            "data_plane.h",
            "manager.h",
        ],
    ),
    hdrs = [
        "data_plane.h",
        "manager.h",
    ],
    deps = [
        "//transport:options",
        "//transport/device",
        "//transport/handshake",
        "//transport/platform",
        "//transport/platform:socket_address",
        "//transport/verbs",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_test(
    name = "connection_test",
    size = "small",
    srcs = [
        "retries.h",
        "retries_test.cc",
        "settlement.h",
        "settlement_test.cc",
    ],
    deps = [
        "//transport:options",
        "//transport/device",
        "//transport/testing:explore",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/time",
        "@com_google_googletest//:gtest_main",
    ],
)
