load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:simulator_and_above"])

# The pointers inside contexts, QPs and CQs. Defines no symbol of libibverbs.
cc_library(
    name = "operations",
    srcs = [
        "context_operations.cc",
        "cq_operations.cc",
        "qp_operations.cc",
    ],
    hdrs = [
        "operations.h",
        "table.h",
    ],
    deps = [
        "//transport/verbs",
        "@com_google_absl//absl/container:flat_hash_set",
        "@com_google_absl//absl/container:inlined_vector",
        "@com_google_absl//absl/container:node_hash_map",
        "@rdma_core//:headers",
    ],
)

# Every public function of libibverbs.
cc_library(
    name = "abi",
    srcs = [
        "enumerations.cc",
        "helpers.cc",
        "kernel_structs.cc",
        "verbs.cc",
    ],
    deps = [
        ":operations",
        "@com_google_absl//absl/strings",
        "@rdma_core//:headers",
    ],
    alwayslink = True,
)
