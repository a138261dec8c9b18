load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "verbs_sim",
    srcs = ["world.cc"],
    hdrs = ["world.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//transport/platform",
        "//verbs_sim/device",
        "//verbs_sim/platform",
        "//verbs_sim/world",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
