load("//tools/build:public.bzl", "public_library")
load(":archive.bzl", "static_archive")

# The simulator and the plans both need it, so it goes in the archive under both.
public_library(
    name = "text",
    deps = ["//text"],
)

TRANSPORT = [
    ":text",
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

static_archive(
    name = "faultline_rdmacm",
    minus = TRANSPORT + ["//verbs_sim:ibverbs"],
    tags = ["manual"],
    deps = ["//verbs_sim:rdmacm"],
)
