load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:simulator_and_above"])

cc_library(
    name = "c_errors",
    hdrs = ["c_errors.h"],
)

# The functions of libibverbs that are verbs of the table, and the pointers
# inside contexts, QPs and CQs.
cc_library(
    name = "verbs",
    srcs = [
        "cq_operations.cc",
        "qp_operations.cc",
        "reply_address.cc",
        "verbs.cc",
    ],
    hdrs = [
        "operations.h",
        "reply_address.h",
        "table.h",
    ],
    deps = [
        ":c_errors",
        "//transport/platform:tsan",
        "//transport/verbs",
        "@com_google_absl//absl/container:inlined_vector",
        "@rdma_core//:headers",
    ],
    alwayslink = True,
)

# With those, every public function of libibverbs.
cc_library(
    name = "abi",
    srcs = [
        "enumerations.cc",
        "helpers.cc",
        "kernel_structs.cc",
        "newer_verbs.cc",
    ],
    deps = [
        ":c_errors",
        ":verbs",
        "@com_google_absl//absl/strings",
        "@rdma_core//:headers",
    ],
    alwayslink = True,
)
