load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:tools_and_tests"])

# The shared memory's layout. Links nothing.
cc_library(
    name = "layout",
    hdrs = ["protocol.h"],
    deps = ["@rdma_core//:headers"],
)

cc_library(
    name = "protocol",
    srcs = [
        "cm_protocol.cc",
        "system.cc",
    ],
    hdrs = [
        "cm_protocol.h",
        "system.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":layout",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
        "@rdma_cm//:headers",
        "@rdma_core//:headers",
    ],
)

# What the drop-in libraries link. It holds no simulator.
cc_library(
    name = "client",
    srcs = [
        "connection.cc",
        "mirrors.cc",
        "remote_verbs.cc",
        "remote_verbs_data.cc",
    ],
    hdrs = [
        "connection.h",
        "mirrors.h",
        "remote_verbs.h",
    ],
    deps = [
        ":protocol",
        "//transport/verbs",
        "//transport/verbs:events",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
    ],
)

cc_library(
    name = "server",
    srcs = [
        "cm_addresses.cc",
        "cm_connections.cc",
        "cm_service.cc",
        "process_memory.cc",
        "server.cc",
        "verbs_service.cc",
    ],
    hdrs = [
        "cm_service.h",
        "process_memory.h",
        "server.h",
        "verbs_service.h",
    ],
    deps = [
        ":protocol",
        "//transport/verbs",
        "//verbs_sim:fabric",
        "//verbs_sim:internal",
        "//verbs_sim/objects:interfaces",
        "//verbs_sim/os",
        "//verbs_sim/world",
        "@com_google_absl//absl/container:flat_hash_map",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)
