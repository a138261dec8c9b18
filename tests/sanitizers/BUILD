load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/build:cc.bzl", "cc_binary")

# Only the programs have the sanitizer, as when a user links installed libraries.
TOOLS = {
    "address": ["-fsanitize=address"],
    "thread": ["-fsanitize=thread"],
    "valgrind": [],
}

PROGRAMS = {
    "tasks": (
        "tasks.cc",
        [
            "//faults:testing",
            "//transport",
            "//verbs_sim",
            "@com_google_absl//absl/time",
            "@com_google_googletest//:gtest",
        ],
    ),
    "linked": (
        "verbs.c",
        ["//verbs_sim:ibverbs"],
    ),
    "stock": (
        "verbs.c",
        ["@rdma_core//:ibverbs"],
    ),
}

[
    cc_binary(
        name = program + "_" + tool,
        testonly = True,
        srcs = [source],
        copts = flags,
        linkopts = flags + ["-pthread"],
        tags = ["manual"],
        deps = deps,
    )
    for tool, flags in TOOLS.items()
    for program, (source, deps) in PROGRAMS.items()
]

[
    sh_test(
        name = tool + "_test",
        size = "medium",
        srcs = ["check"],
        args = [
            tool,
            "$(rootpath //tools:faultline)",
            "$(rootpath :tasks_%s)" % tool,
            "$(rootpath :linked_%s)" % tool,
            "$(rootpath :stock_%s)" % tool,
        ],
        data = ["//tools:faultline"] + [program + "_" + tool for program in PROGRAMS],
        # The libraries must have no sanitizer.
        tags = ["no_asan"],
    )
    for tool in TOOLS
]
