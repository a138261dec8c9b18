load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "apply",
    hdrs = ["apply.h"],
    deps = [
        "//faults/inject",
        "//faults/plan",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)
