load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//faults:defs.bzl", "fault_sweep_test")
load("//tools/build:cc.bzl", "cc_binary")

cc_binary(
    name = "program",
    testonly = True,
    srcs = ["program.cc"],
    linkopts = ["-ldl"],
    deps = [
        "@rdma_cm//:rdmacm",
        "@rdma_core//:ibverbs",
    ],
)

sh_test(
    name = "run_test",
    size = "medium",
    srcs = ["run_test.sh"],
    args = [
        "$(rootpath //tools:faultline)",
        "$(rootpath :program)",
    ],
    data = [
        ":program",
        "//tools:faultline",
    ],
)

fault_sweep_test(
    name = "sweep_rule_test",
    size = "small",
    binary = ":program",
    binary_args = ["devices"],
    handled_exits = [3],
    leaks = True,
    plans = ["slow_open.plan"],
)
