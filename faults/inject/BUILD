load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "inject",
    hdrs = [
        "fault_log.h",
        "injecting_verbs.h",
        "injector.h",
        "occurrence.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//faults/plan",
        "//transport/platform",
        "//transport/verbs",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)
