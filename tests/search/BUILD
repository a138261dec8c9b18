load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

_PROGRAMS = [
    "buggy",
    "correct",
    "servers",
]

[
    cc_binary(
        name = name,
        testonly = True,
        srcs = [
            name + ".c",
            "support.h",
        ],
        copts = [
            "-g",
            "-O0",
        ],
        linkopts = ["-pthread"],
        deps = [
            "@rdma_cm//:rdmacm",
            "@rdma_core//:ibverbs",
        ],
    )
    for name in _PROGRAMS
]

cc_binary(
    name = "matrices",
    testonly = True,
    srcs = ["matrices.cc"],
    copts = ["-g1"],
    deps = [
        "//faults:testing",
        "//verbs_sim:ibverbs",
    ],
)

_CHECKS = [
    "checks.sh",
    "//tests/runner:checks.sh",
]

# A sanitizer would report the planted crashes in its own way.
[
    sh_test(
        name = name + "_test",
        size = "medium",
        srcs = [name + "_test.sh"],
        args = ["$(rootpath //tools:faultline)"],
        data = _CHECKS + _PROGRAMS + [program + ".c" for program in _PROGRAMS] + [
            "check_results.py",
            "support.h",
            "//examples/service:client",
            "//examples/service:server",
            "//tools:faultline",
        ],
        tags = ["no_asan"],
    )
    for name in ("gate", "places", "possible", "services")
]

sh_test(
    name = "matrices_test",
    size = "small",
    srcs = ["matrices_test.sh"],
    args = ["$(rootpath :matrices)"],
    data = _CHECKS + [
        "matrices.cc",
        ":matrices",
    ],
    tags = ["no_asan"],
)
