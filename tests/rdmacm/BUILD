load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "linked_test",
    size = "small",
    srcs = [
        "connecting_test.cc",
        "findings_test.cc",
        "rig.h",
        "twin_test.cc",
    ],
    linkstatic = True,
    deps = [
        "//faults/apply",
        "//faults/plan",
        "//faults/search",
        "//transport/verbs/recorder:trace_writer",
        "//verbs_sim",
        "//verbs_sim:rdmacm",
        "@com_google_absl//absl/time",
        "@com_google_googletest//:gtest_main",
        "@rdma_cm//:headers",
    ],
)

sh_test(
    name = "planted_bug_test",
    size = "medium",
    srcs = ["planted_bug_test.sh"],
    args = ["$(rootpath //examples/rdma_cm:leaky_greeter_faults)"],
    data = [
        "//examples/rdma_cm:leaky_greeter_faults",
        "//faults/testing:binary_steps.sh",
    ],
)
