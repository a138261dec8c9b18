load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(["defs.bzl"])

# FAULT_MATRIX, and a main for programs that have none.
cc_library(
    name = "testing",
    hdrs = ["testing.h"],
    deps = [
        "//faults/testing:matrix",
        "//verbs_sim",
        "@com_google_googletest//:gtest",
    ],
)

# Plans, and the table that injects them over any backend.
cc_library(
    name = "faults",
    hdrs = ["faults.h"],
    deps = [
        "//faults/inject",
        "//faults/plan",
    ],
)
