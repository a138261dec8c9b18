load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "plan",
    hdrs = [
        "cm_names.h",
        "errnos.h",
        "format.h",
        "parse.h",
        "placement.h",
        "plan.h",
    ],
    deps = [
        "//transport/verbs",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
