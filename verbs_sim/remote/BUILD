load("//tools/build:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//:tools_and_tests",
    "//verbs_sim/process:__pkg__",
])

# The shared memory's layout. Links nothing.
cc_library(
    name = "layout",
    hdrs = [
        "hypercall.h",
        "protocol.h",
        "time_lease.h",
    ],
    deps = [
        "//stacks:unwind",
        "@rdma_core//:headers",
    ],
)

cc_library(
    name = "protocol",
    srcs = [
        "system.cc",
    ],
    hdrs = [
        "system.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        ":layout",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/types:span",
        "@rdma_core//:headers",
    ],
)

# What the drop-in libraries link. It holds no simulator.
cc_library(
    name = "client",
    srcs = [
        "connection.cc",
        "marshalled_verbs.cc",
        "marshalled_verbs.h",
        "mirrors.cc",
        "remote_verbs.cc",
    ],
    hdrs = [
        "connection.h",
        "mirrors.h",
        "remote_verbs.h",
    ],
    deps = [
        ":protocol",
        "//stacks:stack_table",
        "//transport/verbs",
        "//transport/verbs:events",
        "//transport/verbs:traits",
        "//verbs_sim/checks:leak_checkers",
        "//verbs_sim/checks:valgrind_requests",
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/strings",
    ],
)

cc_library(
    name = "server",
    srcs = [
        "mappings.cc",
        "process_memory.cc",
        "server.cc",
        "verbs_service.cc",
    ],
    hdrs = [
        "mappings.h",
        "process_memory.h",
        "server.h",
        "verbs_service.h",
    ],
    deps = [
        ":protocol",
        "//transport/verbs",
        "//verbs_sim:fabric",
        "//verbs_sim:internal",
        "//verbs_sim/cm",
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

cc_test(
    name = "mappings_test",
    size = "small",
    srcs = ["mappings_test.cc"],
    deps = [
        ":protocol",
        ":server",
        "@com_google_googletest//:gtest_main",
    ],
)
