load("//tools/build:cc.bzl", "cc_library")
load("//tools/build:public.bzl", "public_library")

exports_files(["defs.bzl"])

# FAULT_MATRIX, and a main for programs that have none.
public_library(
    name = "testing",
    visibility = ["//visibility:public"],
    deps = [":testing_internal"],
)

cc_library(
    name = "testing_internal",
    hdrs = ["testing.h"],
    deps = [
        "//faults/testing:matrix",
        "//verbs_sim",
        "@com_google_googletest//:gtest",
    ],
)

# Plans, and their injection over any backend.
public_library(
    name = "faults",
    visibility = ["//visibility:public"],
    deps = [":internal"],
)

cc_library(
    name = "internal",
    srcs = ["faults.cc"],
    hdrs = ["faults.h"],
    deps = [
        "//faults/inject",
        "//faults/plan",
        "//transport/platform",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)
