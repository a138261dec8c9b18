load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/build:cc.bzl", "cc_binary")

cc_binary(
    name = "calls",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = ["@rdma_core//:ibverbs"],
)

sh_test(
    name = "deterministic_test",
    size = "medium",
    srcs = ["deterministic_test.sh"],
    args = [
        "$(rootpath //tools:faultline)",
        "$(rootpath :calls)",
        "$(rootpath //tests/runner:program)",
    ],
    data = [
        ":calls",
        "//tests/runner:checks.sh",
        "//tests/runner:program",
        "//tools:faultline",
    ],
)
