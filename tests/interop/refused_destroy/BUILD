load("//tools/build:cc.bzl", "cc_binary")

cc_binary(
    name = "refused_destroy",
    srcs = ["refused_destroy.cc"],
    deps = [
        "//examples/client_server:exchange",
        "//faults",
        "//transport",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
    ],
)
