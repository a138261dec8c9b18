load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "report",
    srcs = [
        "files.cc",
        "html.cc",
        "results.cc",
        "summary.cc",
        "terminal.cc",
    ],
    hdrs = [
        "report.h",
        "results.h",
        "summary.h",
    ],
    deps = [
        ":text",
        "//faults/plan",
        "//faults/search",
        "//faults/trace:diagnosis",
        "//faults/trace:reader",
        "//faults/trace:report",
        "//stacks",
        "//text",
        "//transport/verbs",
        "//verbs_sim/world",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
        "@rapidjson",
    ],
)

cc_library(
    name = "text",
    hdrs = ["text.h"],
    deps = ["@com_google_absl//absl/strings"],
)

cc_test(
    name = "report_test",
    size = "small",
    srcs = ["report_test.cc"],
    deps = [
        ":report",
        "//faults/inject",
        "//faults/plan",
        "//faults/search",
        "//transport/platform",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
    ],
)
