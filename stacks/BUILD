load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:simulator_and_above"])

cc_library(
    name = "unwind",
    hdrs = ["unwind.h"],
)

# What a process needs to capture its own stacks. It needs no libdw.
cc_library(
    name = "stack_table",
    srcs = ["stack_table.cc"],
    hdrs = ["stack_table.h"],
    deps = [":unwind"],
)

cc_library(
    name = "stacks",
    srcs = [
        "call_stack.cc",
        "debug_info.cc",
        "debug_info.h",
        "frame.cc",
        "function_name.cc",
        "source.cc",
    ],
    hdrs = [
        "call_stack.h",
        "frame.h",
        "function_name.h",
        "source.h",
    ],
    deps = [
        ":stack_table",
        ":unwind",
        "//text",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@elfutils//:dw",
    ],
)

cc_library(
    name = "stopped_process",
    srcs = ["stopped_process.cc"],
    hdrs = ["stopped_process.h"],
    deps = [
        ":unwind",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/strings",
        "@elfutils//:dw",
    ],
)

cc_test(
    name = "stacks_test",
    size = "small",
    srcs = ["stacks_test.cc"],
    copts = [
        "-g",
        "-O0",
    ],
    deps = [
        ":stack_table",
        ":stacks",
        "@com_google_googletest//:gtest_main",
    ],
)
