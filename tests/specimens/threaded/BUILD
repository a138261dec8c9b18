load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/build:cc.bzl", "cc_binary")

cc_binary(
    name = "races",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = ["-pthread"],
    deps = [
        "@rdma_cm//:rdmacm",
        "@rdma_core//:ibverbs",
    ],
)

ARGS = [
    "$(rootpath //tools:faultline)",
    "$(rootpath :races)",
]

DATA = glob(["plans/*.plan"]) + [
    ":races",
    "//tools:faultline",
]

sh_test(
    name = "races_test",
    size = "medium",
    srcs = ["check.sh"],
    args = ARGS + ["quick"],
    data = DATA,
    # The bugs are there on purpose, and each process starts slowly under ASan.
    tags = ["no_asan"],
)

# Two default sweeps for each specimen. --test_arg=NAME checks only that one.
sh_test(
    name = "whole_races_test",
    size = "enormous",
    srcs = ["check.sh"],
    args = ARGS + ["whole"],
    data = DATA,
    tags = [
        "exclusive",
        "manual",
    ],
)
