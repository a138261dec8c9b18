load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "platform",
    srcs = [
        "bootstrap_network.cc",
        "simulated_platform.cc",
    ],
    hdrs = [
        "bootstrap_network.h",
        "simulated_platform.h",
    ],
    visibility = ["//verbs_sim:__subpackages__"],
    deps = [
        "//transport/platform",
        "//transport/platform:socket_address",
        "//verbs_sim/device",
        "//verbs_sim/world",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
