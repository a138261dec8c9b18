load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "fired",
    testonly = True,
    hdrs = ["fired.h"],
    visibility = ["//:tools_and_tests"],
    deps = [
        "//faults/apply",
        "//faults/inject",
        "//faults/plan",
        "@com_google_googletest//:gtest",
    ],
)
