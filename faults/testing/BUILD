load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:faults_and_above"])

cc_library(
    name = "matrix",
    srcs = [
        "fallible_platform.cc",
        "fallible_platform.h",
        "flags.cc",
        "main.cc",
        "matrix.cc",
        "matrix_subject.cc",
        "matrix_tests.cc",
        "matrix_tests.h",
        "replay.cc",
        "running_cell.cc",
        "running_cell.h",
    ],
    hdrs = [
        "cell.h",
        "flags.h",
        "matrix.h",
        "matrix_subject.h",
        "replay.h",
    ],
    deps = [
        "//faults/apply",
        "//faults/inject",
        "//faults/plan",
        "//faults/report",
        "//faults/search",
        "//transport/platform",
        "//transport/verbs",
        "//transport/verbs/recorder:trace_writer",
        "//transport/verbs/recorder:tracing_verbs",
        "//verbs_sim",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
        "@com_google_googletest//:gtest",
    ],
)
