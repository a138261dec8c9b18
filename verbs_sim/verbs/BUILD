load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "verbs",
    srcs = [
        "address.cc",
        "address.h",
        "cq.cc",
        "device.cc",
        "entry_points.h",
        "memory.cc",
        "modify_qp.cc",
        "post.cc",
        "qp.cc",
        "table.cc",
        "verb_call.cc",
        "verb_call.h",
    ],
    hdrs = ["table.h"],
    # Position-independent code may otherwise inline no external function.
    copts = ["-fno-semantic-interposition"],
    visibility = ["//verbs_sim:__pkg__"],
    deps = [
        "//transport/verbs",
        "//transport/verbs:events",
        "//verbs_sim/checks",
        "//verbs_sim/device",
        "//verbs_sim/fabric",
        "//verbs_sim/nic",
        "//verbs_sim/objects",
        "//verbs_sim/objects:interfaces",
        "//verbs_sim/wire",
        "@com_google_absl//absl/strings",
    ],
)
