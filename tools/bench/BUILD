load("//tools/build:cc.bzl", "cc_binary", "cc_library")

# Built by `tools/dev bench`, which installs UCX and valgrind.

cc_library(
    name = "support",
    srcs = ["support.cc"],
    hdrs = [
        "counted.h",
        "support.h",
    ],
    tags = ["manual"],
    deps = [
        "//transport",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)

cc_library(
    name = "rigs",
    srcs = [
        "rc_side.cc",
        "write_rig.cc",
    ],
    hdrs = [
        "rc_side.h",
        "write_rig.h",
    ],
    tags = ["manual"],
    deps = [
        ":support",
        "//transport/verbs:rig_steps",
    ],
)

cc_binary(
    name = "count_verbs",
    srcs = ["count_verbs.cc"],
    tags = ["manual"],
    deps = [
        ":rigs",
        ":support",
    ],
)

cc_binary(
    name = "loops",
    srcs = ["loops.cc"],
    tags = ["manual"],
    deps = [
        ":rigs",
        ":support",
        "//faults/apply",
        "//verbs_sim",
        "@com_github_google_benchmark//:benchmark",
    ],
)

cc_binary(
    name = "capacity",
    srcs = ["capacity.cc"],
    tags = ["manual"],
    deps = [
        ":support",
        "//verbs_sim",
        "//verbs_sim:fabric",
        "//verbs_sim:internal",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
    ],
)

cc_binary(
    name = "count_transport",
    srcs = ["count_transport.cc"],
    tags = ["manual"],
    deps = [
        ":support",
        "//transport/verbs/recorder",
        "@com_google_absl//absl/strings",
    ],
)

cc_binary(
    name = "count_ucx",
    srcs = ["count_ucx.cc"],
    linkopts = [
        "-lucp",
        "-lucs",
    ],
    tags = ["manual"],
    deps = [":support"],
)

cc_binary(
    name = "two_qps",
    srcs = ["two_qps.c"],
    linkopts = ["-libverbs"],
    tags = ["manual"],
)

cc_binary(
    name = "growth",
    srcs = ["growth.cc"],
    tags = ["manual"],
    deps = [
        ":rigs",
        ":support",
        "//verbs_sim",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/strings",
    ],
)
