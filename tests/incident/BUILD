load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "incident_test",
    size = "small",
    srcs = [
        "diagnosis_test.cc",
        "format_test.cc",
        "limits_test.cc",
        "recorder_test.cc",
        "scene.h",
    ],
    data = glob(["samples/*"]),
    tags = ["threads"],
    deps = [
        "//faults/apply",
        "//faults/inject",
        "//faults/plan",
        "//faults/trace:diagnosis",
        "//faults/trace:reader",
        "//faults/trace:report",
        "//faults/trace:to_plan",
        "//tests/field:node",
        "//transport",
        "//transport/platform",
        "//transport/verbs/recorder",
        "//transport/verbs/recorder:trace_writer",
        "//transport/verbs/recorder:tracing_verbs",
        "//verbs_sim",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_googletest//:gtest_main",
    ],
)
