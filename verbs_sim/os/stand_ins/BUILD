load("//tools/build:cc.bzl", "cc_library")
load(":mutex_wraps.bzl", "mutex_wraps")

package(default_visibility = ["//verbs_sim:__pkg__"])

cc_library(
    name = "original",
    hdrs = [
        "original.h",
        "timespec.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        "//verbs_sim/checks:sanitizers",
        "//verbs_sim/world",
    ],
)

mutex_wraps(
    name = "mutex_wraps",
    abseil = "@com_google_absl//absl/base:core_headers",
)

# Part of every simulated program.
cc_library(
    name = "locks",
    srcs = ["locks.cc"],
    linkstatic = True,
    deps = [
        ":mutex_wraps",
        ":original",
        "//verbs_sim/world",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/synchronization",
    ],
    alwayslink = True,
)

# The clock, sleeping, polling and dlopen, for a program that links the ABI.
cc_library(
    name = "libc",
    srcs = [
        "clock.cc",
        "loader.cc",
        "polling.cc",
    ],
    hdrs = ["binding.h"],
    linkopts = [
        "-rdynamic",
        "-Wl,--wrap=dlvsym",
    ],
    linkstatic = True,
    deps = [
        ":original",
        "//verbs_sim/os",
        "//verbs_sim/world",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
    alwayslink = True,
)
