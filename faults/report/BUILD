load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "report",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//faults/plan",
        "//faults/search",
        "//verbs_sim/world",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
    ],
)

cc_library(
    name = "html_text",
    hdrs = ["html_text.h"],
    deps = ["@com_google_absl//absl/strings"],
)
