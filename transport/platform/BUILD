load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:public.bzl", "public_library")

package(default_visibility = ["//:project"])

public_library(
    name = "platform",
    visibility = ["//visibility:public"],
    deps = [":internal"],
)

cc_library(
    name = "internal",
    srcs = [
        "backend.cc",
        "real_platform.cc",
    ],
    hdrs = [
        "backend.h",
        "platform.h",
        "version.h",
    ],
    linkopts = ["-pthread"],
    visibility = ["//visibility:private"],
    deps = [
        ":socket_address",
        ":tsan",
        "//transport/verbs",
        "//transport/verbs:hardware",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_library(
    name = "socket_address",
    srcs = ["socket_address.cc"],
    hdrs = ["socket_address.h"],
    deps = [
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)

cc_test(
    name = "platform_test",
    size = "small",
    srcs = ["real_platform_test.cc"],
    tags = ["threads"],
    deps = [
        ":platform",
        ":socket_address",
        "//transport/verbs:hardware",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
    ],
)

cc_library(
    name = "tsan",
    hdrs = ["tsan.h"],
)
