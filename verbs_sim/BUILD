load("//tools/build:cc.bzl", "cc_library", "cc_test")
load("//tools/build:public.bzl", "public_library")

public_library(
    name = "verbs_sim",
    visibility = ["//visibility:public"],
    deps = [":internal"],
)

cc_library(
    name = "internal",
    srcs = ["world.cc"],
    hdrs = [
        "internals.h",
        "world.h",
    ],
    visibility = ["//:simulator_and_above"],
    deps = [
        ":fabric",
        "//transport/platform",
        "//verbs_sim/cm",
        "//verbs_sim/os",
        "//verbs_sim/os/stand_ins:locks",
        "//verbs_sim/world",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)

cc_library(
    name = "fabric",
    srcs = ["fabric.cc"],
    hdrs = ["fabric.h"],
    visibility = ["//:simulator_and_above"],
    deps = [
        "//transport/verbs",
        "//verbs_sim/fabric",
        "//verbs_sim/nic",
        "//verbs_sim/objects",
        "//verbs_sim/objects:interfaces",
        "//verbs_sim/os",
        "//verbs_sim/profile",
        "//verbs_sim/verbs",
        "//verbs_sim/wire",
        "//verbs_sim/world",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
    ],
)

# The ABI and the stand-ins, bound to a World.
cc_library(
    name = "binding",
    srcs = ["binding.cc"],
    hdrs = ["binding.h"],
    linkstatic = True,
    deps = [
        ":fabric",
        ":internal",
        "//verbs_sim/abi",
        "//verbs_sim/abi:verbs",
        "//verbs_sim/os/stand_ins:libc",
        "//verbs_sim/profile",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
    alwayslink = True,
)

# Link this in place of -libverbs.
public_library(
    name = "ibverbs",
    visibility = ["//visibility:public"],
    deps = [
        ":binding",
        ":verbs_sim",
        "@rdma_core//:headers",
    ],
)

cc_library(
    name = "rdmacm_binding",
    srcs = ["rdmacm_binding.cc"],
    linkstatic = True,
    deps = [
        ":binding",
        ":fabric",
        ":internal",
        "//verbs_sim/abi:verbs",
        "//verbs_sim/abi/rdmacm",
        "//verbs_sim/abi/rdmacm:link",
        "//verbs_sim/cm",
        "//verbs_sim/os",
        "//verbs_sim/os/stand_ins:original",
        "//verbs_sim/world",
    ],
    alwayslink = True,
)

# Link this in place of -lrdmacm and -libverbs.
public_library(
    name = "rdmacm",
    visibility = ["//visibility:public"],
    deps = [
        ":ibverbs",
        ":rdmacm_binding",
        "@rdma_cm//:headers",
    ],
)

cc_test(
    name = "world_test",
    size = "small",
    srcs = [
        "locks_test.cc",
        "platform_test.cc",
        "world_test.cc",
    ],
    tags = ["threads"],
    deps = [
        ":internal",
        "//verbs_sim/os",
        "//verbs_sim/world",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/synchronization",
        "@com_google_googletest//:gtest_main",
    ],
)

cc_test(
    name = "ibverbs_test",
    size = "small",
    srcs = ["ibverbs_test.cc"],
    linkstatic = True,
    deps = [
        ":ibverbs",
        ":verbs_sim",
        "//transport/platform",
        "@com_google_absl//absl/time",
        "@com_google_googletest//:gtest_main",
    ],
)
