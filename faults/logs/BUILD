load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "lines",
    srcs = ["line_reader.cc"],
    hdrs = ["line_reader.h"],
    deps = [
        "//text",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@zlib",
    ],
)

cc_library(
    name = "logs",
    srcs = [
        "clue_reader.cc",
        "clue_reader.h",
        "fields.cc",
        "fields.h",
        "formats.cc",
        "formats.h",
        "log_plan.cc",
        "pattern.cc",
        "pattern.h",
        "phrases.cc",
        "phrases.h",
        "recognize.cc",
        "recognize.h",
        "rule_writer.cc",
        "rule_writer.h",
        "unwrap.cc",
        "unwrap.h",
        "word_set.cc",
        "word_set.h",
    ],
    hdrs = [
        "clue.h",
        "log_plan.h",
    ],
    deps = [
        ":lines",
        "//faults/plan",
        "//transport/verbs",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
    ],
)

cc_test(
    name = "logs_test",
    size = "small",
    srcs = ["logs_test.cc"],
    deps = [
        ":lines",
        ":logs",
        "//faults/plan",
        "//transport/verbs",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
        "@zlib",
    ],
)
