load("//tools/build:cc.bzl", "cc_binary")

cc_binary(
    name = "faultline",
    data = ["//tools/demo"],
    visibility = ["//visibility:public"],
    deps = ["//tools/cli:main"],
)

cc_binary(
    name = "multinode",
    visibility = ["//visibility:public"],
    deps = ["//tools/ranks:main"],
)
