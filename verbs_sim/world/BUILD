load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:simulator_and_above"])

cc_library(
    name = "world",
    srcs = [
        "core.cc",
        "event_queue.cc",
        "fiber.cc",
        "fiber.h",
        "finding.cc",
        "scheduler.cc",
        "stack.cc",
        "stack.h",
        "task.h",
        "thread_guard.cc",
        "watchdog.cc",
    ],
    hdrs = [
        "choices.h",
        "core.h",
        "event_queue.h",
        "finding.h",
        "options.h",
        "origin.h",
        "scheduler.h",
        "thread_guard.h",
        "types.h",
        "watchdog.h",
    ],
    # Position-independent code may otherwise inline no external function.
    copts = ["-fno-semantic-interposition"],
    deps = [
        "//stacks",
        "//stacks:stack_table",
        "//transport/platform:tsan",
        "//transport/verbs",
        "//verbs_sim/checks:leak_checkers",
        "//verbs_sim/checks:sanitizers",
        "//verbs_sim/checks:valgrind_requests",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/functional:any_invocable",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
