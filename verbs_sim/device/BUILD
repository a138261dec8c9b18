load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "device",
    srcs = ["device_memory.cc"],
    hdrs = ["device_memory.h"],
    visibility = ["//:simulator_and_above"],
    deps = [
        "//transport/platform:tsan",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
    ],
)
