load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:faults_and_above"])

# Needs no simulator, so that a staging build can inject faults on hardware.
cc_library(
    name = "inject",
    srcs = [
        "call_faults.cc",
        "call_faults.h",
        "completion_faults.cc",
        "completion_faults.h",
        "corruption.cc",
        "corruption.h",
        "event_faults.cc",
        "event_faults.h",
        "fault_log.cc",
        "injecting_verbs.cc",
        "injector.cc",
        "intercepted_call.h",
        "layer_state.h",
        "site_counter.cc",
        "site_counter.h",
        "stalls.cc",
    ],
    hdrs = [
        "delivery.h",
        "fault_log.h",
        "injecting_verbs.h",
        "injector.h",
        "stalls.h",
    ],
    deps = [
        "//faults/plan",
        "//transport/platform",
        "//transport/verbs",
        "//transport/verbs:events",
        "//transport/verbs:opcodes",
        "//transport/verbs:traits",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_test(
    name = "threads_test",
    size = "small",
    srcs = ["threads_test.cc"],
    tags = ["threads"],
    deps = [
        ":inject",
        "//faults/plan",
        "//transport/platform",
        "//transport/verbs",
        "@com_google_googletest//:gtest_main",
    ],
)
