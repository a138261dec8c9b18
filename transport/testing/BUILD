load("//tools/build:cc.bzl", "cc_library")

package(
    default_testonly = True,
    default_visibility = ["//transport:__subpackages__"],
)

cc_library(
    name = "explore",
    hdrs = ["explore.h"],
    deps = ["@com_google_googletest//:gtest"],
)

cc_library(
    name = "fake_platform",
    hdrs = ["fake_platform.h"],
    deps = [
        "//transport/platform",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_library(
    name = "rig",
    srcs = [
        "fake_verbs.cc",
        "rig.cc",
    ],
    hdrs = [
        "fake_verbs.h",
        "rig.h",
    ],
    deps = [
        ":fake_platform",
        "//transport/channel",
        "//transport/device",
        "//transport/verbs",
        "//transport/verbs:opcodes",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest",
    ],
)
