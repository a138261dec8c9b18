load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "plan",
    srcs = [
        "actions.cc",
        "errnos.cc",
        "format.cc",
        "parse.cc",
        "placement.cc",
        "plan.cc",
        "rule_parser.cc",
        "rule_parser.h",
        "selectors.cc",
        "validate.cc",
        "validate.h",
        "vocabulary.cc",
        "words.cc",
    ],
    hdrs = [
        "actions.h",
        "circumstances.h",
        "cm_names.h",
        "errnos.h",
        "format.h",
        "parse.h",
        "placement.h",
        "plan.h",
        "selectors.h",
        "vocabulary.h",
        "words.h",
    ],
    deps = [
        "//faults/search:fault_kind",
        "//text",
        "//transport/verbs",
        "//transport/verbs:traits",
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
        "plan_test.cc",
        "validate.h",
    ],
    data = glob(["testdata/*"]),
    deps = [
        ":plan",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
        "@com_google_googletest//:gtest_main",
    ],
)
