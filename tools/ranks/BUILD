load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:tools_and_tests"])

cc_library(
    name = "rank",
    srcs = [
        "rank.cc",
    ],
    hdrs = [
        "rank.h",
    ],
    deps = [
        "//transport",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)

cc_library(
    name = "main",
    srcs = ["main.cc"],
    deps = [
        ":rank",
        "//faults/apply",
        "//faults/flags:shared_flags",
        "//tools/cli:command",
        "//verbs_sim",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)
