load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "wire",
    srcs = [
        "address.cc",
        "protocol.cc",
    ],
    hdrs = [
        "address.h",
        "protocol.h",
        "ring.h",
    ],
    visibility = ["//verbs_sim:__subpackages__"],
    deps = ["@rdma_core//:headers"],
)
