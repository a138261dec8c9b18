load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:faults_and_above"])

# The plan language's table of actions names these kinds too.
cc_library(
    name = "fault_kind",
    srcs = ["fault_kind.cc"],
    hdrs = ["fault_kind.h"],
    deps = ["@com_google_absl//absl/strings"],
)

cc_library(
    name = "search",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "*_test.cc",
            "fault_kind.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["fault_kind.h"],
    ),
    deps = [
        ":fault_kind",
        "//faults/inject",
        "//faults/plan",
        "//stacks",
        "//stacks:stack_table",
        "//stacks:unwind",
        "//text",
        "//transport/verbs:traits",
        "//transport/verbs/recorder:trace_writer",
        "//verbs_sim/world",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_test(
    name = "search_test",
    size = "small",
    srcs = ["search_test.cc"],
    deps = [
        ":search",
        "//faults/inject",
        "//faults/plan",
        "//transport/platform",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
        "@rdma_cm//:headers",
    ],
)
