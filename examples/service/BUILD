load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//faults:defs.bzl", "fault_sweep_test")

package(default_visibility = ["//:tools_and_tests"])

[
    cc_binary(
        name = name,
        srcs = [name + ".c"],
        copts = ["-g"],
        deps = [
            "@rdma_cm//:rdmacm",
            "@rdma_core//:ibverbs",
        ],
    )
    for name in ("server", "client")
]

fault_sweep_test(
    name = "server_sweep",
    size = "small",
    args = [
        "--hosts=server",
        "--kinds=call-error",
        "--seeds=0",
    ],
    binary = ":client",
    data = [
        "server.c",
        ":server",
    ],
    handled_exits = [1],
    known = "server.known",
    servers = ["$(rootpath :server)"],
    shard_count = 2,
    tags = ["no_asan"],
)
