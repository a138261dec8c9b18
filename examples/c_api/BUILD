load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//faults:defs.bzl", "fault_sweep_test")

cc_binary(
    name = "transfer",
    srcs = ["transfer.c"],
    visibility = ["//:tools_and_tests"],
    deps = ["//transport:c_api"],
)

fault_sweep_test(
    name = "transfer_sweep",
    size = "medium",
    # A sample, to be quick. Leave these out for the whole search.
    args = [
        "--deterministic",
        "--max-cells=12",
        "--seeds=0",
    ],
    binary = ":transfer",
    binary_args = [
        "put",
        "127.0.0.1:7475",
    ],
    handled_exits = [1],
    leaks = True,
    servers = ["$(rootpath :transfer) serve 127.0.0.1:7475"],
)
