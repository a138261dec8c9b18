load("//faults:defs.bzl", "fault_matrix_test")
load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "situations",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//faults:testing",
        "//faults/plan",
        "//faults/search",
        "//tests/matrices:node",
        "//tests/scenarios",
        "//transport",
        "//transport/device",
        "//transport/handshake",
        "//transport/verbs",
        "//verbs_sim:fabric",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
        "@com_google_googletest//:gtest",
    ],
    alwayslink = True,
)

fault_matrix_test(
    name = "situations_test",
    all_faults = True,
    max_pairs = 1,
    max_singles = 4,
    seeds = 1,
    deps = [":situations"],
)
