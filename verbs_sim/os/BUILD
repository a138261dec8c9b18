load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "os",
    srcs = [
        "bootstrap_network.cc",
        "descriptors.cc",
        "simulated_platform.cc",
    ],
    hdrs = [
        "bootstrap_faults.h",
        "bootstrap_network.h",
        "descriptors.h",
        "simulated_platform.h",
        "system_info.h",
    ],
    # Position-independent code may otherwise inline no external function.
    copts = ["-fno-semantic-interposition"],
    visibility = ["//:simulator_and_above"],
    deps = [
        "//transport/platform",
        "//transport/platform:socket_address",
        "//verbs_sim/world",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/container:inlined_vector",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
