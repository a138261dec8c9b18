load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:transport_and_tests"])

cc_library(
    name = "handshake",
    srcs = [
        "conversation.cc",
        "messages.cc",
        "stream.cc",
    ],
    hdrs = [
        "codec.h",
        "conversation.h",
        "messages.h",
        "stream.h",
    ],
    deps = [
        "//transport:options",
        "//transport/device",
        "//transport/platform:socket_address",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
        "@openssl//:crypto",
    ],
)

cc_test(
    name = "handshake_test",
    size = "small",
    srcs = ["handshake_test.cc"],
    deps = [
        ":handshake",
        "//transport/device",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
    ],
)
