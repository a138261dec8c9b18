load(":archive.bzl", "static_archive")

TRANSPORT = [
    "//transport",
    "//transport/platform",
    "//transport/verbs",
    "//transport/verbs/recorder",
]

SIMULATOR = ["//verbs_sim"]

static_archive(
    name = "faultline",
    tags = ["manual"],
    deps = TRANSPORT,
)

static_archive(
    name = "faultline_faults",
    minus = TRANSPORT,
    tags = ["manual"],
    deps = ["//faults"],
)

static_archive(
    name = "faultline_sim",
    minus = TRANSPORT,
    tags = ["manual"],
    deps = SIMULATOR,
)

static_archive(
    name = "faultline_testing",
    minus = TRANSPORT + SIMULATOR + ["//faults"],
    tags = ["manual"],
    deps = ["//faults:testing"],
)

static_archive(
    name = "faultline_ibverbs",
    minus = TRANSPORT + SIMULATOR,
    tags = ["manual"],
    deps = ["//verbs_sim:ibverbs"],
)
