load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//faults:defs.bzl", "fault_matrix_test")

cc_library(
    name = "store",
    srcs = [
        "client.cc",
        "server.cc",
    ],
    hdrs = [
        "client.h",
        "protocol.h",
        "server.h",
    ],
    deps = [
        "//transport",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)

cc_binary(
    name = "object_store",
    srcs = ["main.cc"],
    deps = [
        ":store",
        "//transport",
        "@com_google_absl//absl/status",
    ],
)

fault_matrix_test(
    name = "store_faults",
    srcs = ["store_faults.cc"],
    all_faults = True,
    max_pairs = 10,
    max_singles = 100,
    profiles = [
        "strict",
        "rxe",
        "mlx5",
    ],
    seeds = 10,
    deps = [
        ":store",
        "//transport",
    ],
)
