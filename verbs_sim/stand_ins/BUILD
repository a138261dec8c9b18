load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//verbs_sim:__pkg__"])

cc_library(
    name = "original",
    hdrs = [
        "original.h",
        "timespec.h",
    ],
    linkopts = ["-ldl"],
    deps = ["//verbs_sim/world"],
)

# Part of every simulated program.
cc_library(
    name = "locks",
    srcs = ["locks.cc"],
    deps = [
        ":original",
        "//verbs_sim/world",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/synchronization",
    ],
    alwayslink = True,
)

# The ABI bound to a World, with the clock, sleeping, polling and dlopen.
cc_library(
    name = "libibverbs",
    srcs = [
        "binding.cc",
        "binding.h",
        "clock.cc",
        "loader.cc",
        "polling.cc",
    ],
    linkopts = [
        "-rdynamic",
        "-Wl,--wrap=dlvsym",
    ],
    linkstatic = True,
    deps = [
        ":original",
        "//verbs_sim:internal",
        "//verbs_sim/abi",
        "//verbs_sim/abi:operations",
        "//verbs_sim/device",
        "//verbs_sim/profile",
        "//verbs_sim/world",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
    alwayslink = True,
)

cc_test(
    name = "ibverbs_test",
    size = "small",
    srcs = ["ibverbs_test.cc"],
    linkstatic = True,
    deps = [
        "//transport/platform",
        "//verbs_sim",
        "//verbs_sim:ibverbs",
        "@com_google_absl//absl/time",
        "@com_google_googletest//:gtest_main",
    ],
)
