load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "matrix",
    hdrs = [
        "cell.h",
        "matrix.h",
    ],
    deps = [
        "//faults/plan",
        "//faults/search",
        "//verbs_sim",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
    ],
)
