load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//faults:defs.bzl", "fault_sweep_test")

# Links the real libraries. The sweep gives it a simulated NIC.
cc_binary(
    name = "acceptor_test",
    testonly = True,
    srcs = ["acceptor_test.cc"],
    deps = [
        "@com_google_googletest//:gtest_main",
        "@rdma_cm//:rdmacm",
        "@rdma_core//:ibverbs",
    ],
)

fault_sweep_test(
    name = "acceptor_sweep",
    size = "medium",
    # A sample, to be quick. Leave these out for the whole search.
    args = [
        "--max-cells=100",
        "--seeds=20",
    ],
    binary = ":acceptor_test",
    leaks = True,
)
