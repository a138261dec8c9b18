load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:tools_and_tests"])

cc_library(
    name = "perf",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//transport",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
    ],
)

sh_test(
    name = "perf_test",
    size = "small",
    srcs = ["perf_test.sh"],
    args = ["$(rootpath //tools:faultline)"],
    data = [
        "//tests/runner:checks.sh",
        "//tools:faultline",
    ],
)
