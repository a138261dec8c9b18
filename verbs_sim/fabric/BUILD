load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "fabric",
    srcs = [
        "sysfs.cc",
        "topology.cc",
        "wire.cc",
    ],
    hdrs = [
        "counters.h",
        "sysfs.h",
        "topology.h",
        "wire.h",
    ],
    # Position-independent code may otherwise inline no external function.
    copts = ["-fno-semantic-interposition"],
    visibility = [
        "//verbs_sim:__pkg__",
        "//verbs_sim/nic:__pkg__",
        "//verbs_sim/objects:__pkg__",
        "//verbs_sim/verbs:__pkg__",
    ],
    deps = [
        "//verbs_sim/profile",
        "//verbs_sim/wire",
        "//verbs_sim/world",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@rdma_core//:headers",
    ],
)
