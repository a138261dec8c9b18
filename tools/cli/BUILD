load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:tools_and_tests"])

cc_library(
    name = "command",
    srcs = ["command.cc"],
    hdrs = [
        "command.h",
        "commands.h",
    ],
    deps = [
        "//faults/flags:command_line",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/types:span",
    ],
)

cc_library(
    name = "check",
    srcs = ["check.cc"],
    deps = [
        ":command",
        "//faults/apply:simulator_checks",
        "//faults/plan",
        "@com_google_absl//absl/status:statusor",
    ],
)

cc_library(
    name = "from_log",
    srcs = ["from_log.cc"],
    deps = [
        ":command",
        ":service_flags",
        "//faults/flags:shared_flags",
        "//faults/logs",
        "//faults/plan",
        "//tools/runner:reproduce",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)

cc_library(
    name = "calibrate",
    srcs = ["calibrate.cc"],
    deps = [
        ":command",
        "//tools/calibrate",
        "@com_google_absl//absl/algorithm:container",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)

cc_library(
    name = "doctor",
    srcs = [
        "doctor.cc",
        "doctor_report.cc",
    ],
    hdrs = ["doctor_report.h"],
    deps = [
        ":command",
        "//tools/dropin:reports",
        "//tools/runner:libraries",
        "//transport",
        "//transport:options",
        "//transport/platform",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
    ],
)

cc_library(
    name = "perf",
    srcs = ["perf.cc"],
    deps = [
        ":command",
        "//tools/perf",
        "@com_google_absl//absl/strings",
    ],
)

cc_library(
    name = "stock_programs",
    srcs = [
        "run.cc",
        "sweep.cc",
    ],
    deps = [
        ":command",
        ":service_flags",
        "//faults/flags:search_flags",
        "//faults/flags:shared_flags",
        "//faults/inject",
        "//faults/plan",
        "//faults/report",
        "//faults/search",
        "//text",
        "//tools/runner",
        "//tools/runner:command_subject",
        "//transport/verbs/recorder:trace_writer",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)

cc_library(
    name = "main",
    srcs = ["main.cc"],
    deps = [
        ":calibrate",
        ":check",
        ":command",
        ":doctor",
        ":from_log",
        ":perf",
        ":stock_programs",
        ":traces",
        "//faults/plan",
        "//transport/platform",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)

cc_test(
    name = "cli_test",
    size = "small",
    srcs = ["doctor_test.cc"],
    deps = [
        ":doctor",
        "//faults/apply",
        "//verbs_sim",
        "@com_google_absl//absl/strings",
        "@com_google_googletest//:gtest_main",
    ],
)

cc_library(
    name = "traces",
    srcs = ["traces.cc"],
    deps = [
        ":command",
        "//faults/plan",
        "//faults/trace:diagnosis",
        "//faults/trace:reader",
        "//faults/trace:report",
        "//faults/trace:to_plan",
        "//transport/verbs/recorder:trace_writer",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)

sh_test(
    name = "plan_commands_test",
    size = "small",
    srcs = ["plan_commands_test.sh"],
    args = ["$(rootpath //tools:faultline)"],
    data = ["//tools:faultline"],
)

cc_library(
    name = "service_flags",
    hdrs = ["service_flags.h"],
    deps = [
        "//faults/flags:command_line",
        "//tools/runner",
    ],
)
