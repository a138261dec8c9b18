load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

package(default_visibility = ["//:tools_and_tests"])

cc_library(
    name = "exchange",
    srcs = ["exchange.cc"],
    hdrs = ["exchange.h"],
    deps = [
        "//transport",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)

[cc_binary(
    name = name,
    srcs = [name + ".cc"],
    deps = [
        ":exchange",
        "//transport",
        "@com_google_absl//absl/status",
    ],
) for name in [
    "client",
    "server",
]]
