load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//faults:defs.bzl", "fault_matrix_test")
load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:faults_and_above"])

exports_files(
    ["binary_steps.sh"],
    visibility = ["//:tools_and_tests"],
)

cc_library(
    name = "matrix",
    srcs = [
        "chooser.cc",
        "chooser.h",
        "fallible_platform.cc",
        "fallible_platform.h",
        "main.cc",
        "matrix.cc",
        "matrix_flags.cc",
        "matrix_subject.cc",
        "replay.cc",
        "running_cell.cc",
        "running_cell.h",
    ],
    hdrs = [
        "cell.h",
        "matrix.h",
        "matrix_flags.h",
        "matrix_subject.h",
        "replay.h",
    ],
    deps = [
        "//faults/apply",
        "//faults/apply:simulator_checks",
        "//faults/flags:command_line",
        "//faults/flags:search_flags",
        "//faults/flags:shared_flags",
        "//faults/plan",
        "//faults/report",
        "//faults/search",
        "//transport/platform",
        "//transport/verbs",
        "//transport/verbs/recorder:trace_writer",
        "//transport/verbs/recorder:tracing_verbs",
        "//verbs_sim",
        "//verbs_sim:internal",
        "//verbs_sim/world",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
        "@com_google_googletest//:gtest",
    ],
)

fault_matrix_test(
    name = "matrix_test",
    size = "small",
    srcs = [
        "cell_test.cc",
        "testdata/sample_matrices.cc",
    ],
    plans = glob(["testdata/*.plan"]),
    profiles = [
        "strict",
        "rxe",
    ],
    seeds = 20,
    shard_count = 2,
    deps = [
        ":matrix",
        "//faults/flags:command_line",
        "//faults/plan",
        "//faults/search",
        "//verbs_sim:ibverbs",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest",
        "@rdma_core//:headers",
    ],
)

fault_matrix_test(
    name = "workload_test",
    size = "medium",
    srcs = ["workload_test.cc"],
    deps = [
        ":matrix",
        "//faults/plan",
        "//faults/report",
        "//faults/search",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest",
    ],
)

sh_test(
    name = "binary_test",
    size = "small",
    srcs = ["binary_test.sh"],
    args = ["$(rootpath :matrix_test)"],
    data = [
        "binary_steps.sh",
        ":matrix_test",
    ],
)
