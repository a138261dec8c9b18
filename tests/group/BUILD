load("//faults:defs.bzl", "fault_matrix_test")

fault_matrix_test(
    name = "group",
    srcs = ["group_test.cc"],
    all_faults = True,
    max_pairs = 15,
    max_singles = 60,
    profiles = [
        "strict",
        "rxe",
        "mlx5",
    ],
    seeds = 10,
    deps = [
        "//faults/apply",
        "//tests/matrices:node",
        "//tests/support:fired",
        "//tools/ranks:rank",
        "//transport",
        "//verbs_sim:internal",
        "@com_google_absl//absl/strings",
    ],
)
