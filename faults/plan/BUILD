load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "plan",
    srcs = [
        "errnos.cc",
        "flaws.cc",
        "flaws.h",
        "format.cc",
        "parse.cc",
        "placement.cc",
        "rule_parser.cc",
        "rule_parser.h",
        "vocabulary.cc",
        "words.cc",
    ],
    hdrs = [
        "cm_names.h",
        "errnos.h",
        "format.h",
        "parse.h",
        "placement.h",
        "plan.h",
        "vocabulary.h",
        "words.h",
    ],
    deps = [
        "//text",
        "//transport/verbs",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_test(
    name = "plan_test",
    size = "small",
    srcs = [
        "flaws.h",
        "plan_test.cc",
    ],
    data = glob(["testdata/*"]),
    deps = [
        ":plan",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
    ],
)
