load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:simulator_and_above"])

# What librdmacm and a plan need to know of the connection manager.
cc_library(
    name = "protocol",
    srcs = ["protocol.cc"],
    hdrs = [
        "fault_points.h",
        "protocol.h",
    ],
    deps = [
        "//transport/verbs",
        "@com_google_absl//absl/strings",
        "@rdma_cm//:headers",
        "@rdma_core//:headers",
    ],
)

cc_library(
    name = "cm",
    srcs = [
        "addressing.cc",
        "handshake.cc",
        "id_table.cc",
        "rdma_cm.cc",
    ],
    hdrs = [
        "addressing.h",
        "handshake.h",
        "id_table.h",
        "objects.h",
        "rdma_cm.h",
    ],
    deps = [
        ":protocol",
        "//transport/verbs",
        "//verbs_sim:fabric",
        "//verbs_sim/os",
        "//verbs_sim/world",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/strings",
        "@rdma_cm//:headers",
        "@rdma_core//:headers",
    ],
)
