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

ARGS = [
    "$(rootpath //tools:faultline)",
    "$(rootpath :calls)",
    "$(rootpath //tests/runner:program)",
]

DATA = [
    ":calls",
    "//tests/runner:checks.sh",
    "//tests/runner:program",
    "//tools:faultline",
]

sh_test(
    name = "calls_test",
    size = "medium",
    srcs = ["deterministic_test.sh"],
    args = ARGS + [
        "each_scene_is_right_and_repeats",
        "a_seed_or_a_pause_gives_another_order",
        "leases_change_nothing",
        "findings_name_threads",
        "faults_reach_tcp",
    ],
    data = DATA,
)

sh_test(
    name = "search_test",
    size = "medium",
    srcs = ["deterministic_test.sh"],
    args = ARGS + [
        "spins_are_cut_off_and_computations_are_not",
        "a_run_waits_for_a_debugger",
        "a_sweep_finds_a_race_and_its_plan_replays",
        "a_sweep_says_when_it_uses_real_time",
    ],
    data = DATA,
    tags = ["no_asan"],  # It passes there, but takes minutes.
)
