load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:faults_and_above"])

# A target of its own, because CLI11 is slow to compile.
cc_library(
    name = "command_line",
    srcs = ["command_line.cc"],
    hdrs = ["command_line.h"],
    deps = [
        "//faults/plan",
        "@cli11",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_library(
    name = "shared_flags",
    srcs = ["shared_flags.cc"],
    hdrs = ["shared_flags.h"],
    deps = [
        ":command_line",
        "//faults/apply:simulator_checks",
        "//faults/plan",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)

cc_library(
    name = "search_flags",
    srcs = ["search_flags.cc"],
    hdrs = ["search_flags.h"],
    deps = [
        ":command_line",
        ":shared_flags",
        "//faults/plan",
        "//faults/search",
        "//transport/verbs",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)

cc_test(
    name = "command_line_test",
    size = "small",
    srcs = ["command_line_test.cc"],
    deps = [
        ":command_line",
        "@com_google_googletest//:gtest_main",
    ],
)
