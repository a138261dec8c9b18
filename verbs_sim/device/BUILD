load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:simulator_and_above"])

cc_library(
    name = "device",
    srcs = ["device_memory.cc"],
    hdrs = ["device_memory.h"],
    deps = [
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
    ],
)

TESTS = glob([
    "*_test.cc",
    "test_rig.*",
])

cc_library(
    name = "model",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = TESTS + [
            "device_memory.cc",
            "device_memory.h",
        ],
    ),
    hdrs = ["//verbs_sim:fabric.h"],
    # Position-independent code may otherwise inline no external function.
    copts = ["-fno-semantic-interposition"],
    deps = [
        ":device",
        "//transport/verbs",
        "//transport/verbs:events",
        "//transport/verbs:opcodes",
        "//verbs_sim/checks",
        "//verbs_sim/objects:interfaces",
        "//verbs_sim/os",
        "//verbs_sim/profile",
        "//verbs_sim/wire",
        "//verbs_sim/world",
        "@com_google_absl//absl/base:core_headers",
        "@com_google_absl//absl/container:inlined_vector",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_test(
    name = "device_test",
    size = "small",
    srcs = TESTS,
    deps = [
        ":device",
        ":model",
        "//transport/verbs",
        "//transport/verbs:test_steps",
        "//verbs_sim:internal",
        "//verbs_sim/checks",
        "//verbs_sim/objects:interfaces",
        "//verbs_sim/profile",
        "//verbs_sim/wire",
        "//verbs_sim/world",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_googletest//:gtest_main",
    ],
)
