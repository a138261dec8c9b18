load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/build:cc.bzl", "cc_binary")

# What `faultline demo` starts. It is a program of its own so that the tool need
# not link GoogleTest, tests/ or examples/.
cc_binary(
    name = "demo",
    srcs = ["main.cc"],
    visibility = ["//:tools_and_tests"],
    deps = [
        "//examples/teardown_bug:matrix",
        "//faults/flags:shared_flags",
        "//faults/report",
        "//faults/search",
        "//faults/testing:matrix",
        "//tests/matrices:lifecycle",
        "//tests/workloads:matrix",
        "//tools/cli:command",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)

sh_test(
    name = "demo_test",
    size = "small",
    srcs = ["demo_test.sh"],
    args = ["$(rootpath //tools:faultline)"],
    data = [
        ":demo",
        "//tools:faultline",
    ],
)
