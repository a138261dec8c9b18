load("//tools/build:cc.bzl", "cc_binary", "cc_library")
load(":library.bzl", "dropin_library")

package(default_visibility = ["//:tools_and_tests"])

# `faultline run` links these into a folder of its own, under their sonames.
filegroup(
    name = "libraries",
    srcs = [
        ":libfaultline_cm.so",
        ":libfaultline_hardware.so",
        ":libfaultline_verbs.so",
        ":libfaultline_view.so",
    ],
)

cc_library(
    name = "reports",
    hdrs = ["reports.h"],
)

cc_library(
    name = "site_report",
    hdrs = ["site_report.h"],
    deps = [
        "//faults/inject",
        "//faults/plan",
        "//verbs_sim/remote:protocol",
        "@com_google_absl//absl/time",
    ],
)

cc_library(
    name = "cm_link",
    hdrs = ["cm_link.h"],
    deps = [
        "//faults/plan",
        "//verbs_sim/remote:protocol",
    ],
)

cc_library(
    name = "client",
    srcs = [
        "client.cc",
        "membership.cc",
    ],
    hdrs = ["client.h"],
    deps = [
        ":cm_link",
        ":reports",
        ":site_report",
        "//faults/inject",
        "//faults/plan",
        "//transport/platform",
        "//transport/verbs",
        "//transport/verbs/recorder:trace_writer",
        "//transport/verbs/recorder:tracing_verbs",
        "//verbs_sim/remote:client",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)

dropin_library(
    name = "libfaultline_verbs.so",
    srcs = ["simulated.cc"],
    soname = "libibverbs.so.1",
    version_script = "libibverbs.map",
    deps = [
        ":client",
        ":cm_link",
        "//verbs_sim/abi",
        "//verbs_sim/abi:operations",
        "//verbs_sim/remote:client",
    ],
)

# Only a name to depend on. In a run, it leads to the real libibverbs.
cc_binary(
    name = "libfaultline_real_verbs.so",
    linkopts = ["-Wl,-soname,libfaultline_real_verbs.so"],
    linkshared = True,
    deps = [":reports"],
)

dropin_library(
    name = "libfaultline_hardware.so",
    srcs = ["hardware.cc"],
    additional_linker_inputs = [":libfaultline_real_verbs.so"],
    linkopts = ["-Wl,--push-state,--no-as-needed,$(location :libfaultline_real_verbs.so),--pop-state"],
    soname = "libibverbs.so.1",
    version_script = "hardware.map",
    deps = [
        ":client",
        ":reports",
        "//transport/verbs",
        "//transport/verbs:hardware",
        "//verbs_sim/abi",
        "//verbs_sim/abi:operations",
        "@com_google_absl//absl/container:node_hash_map",
    ],
)

dropin_library(
    name = "libfaultline_cm.so",
    srcs = glob([
        "rdmacm/*.cc",
        "rdmacm/*.h",
    ]),
    soname = "librdmacm.so.1",
    version_script = "rdmacm/librdmacm.map",
    deps = [
        ":cm_link",
        "//faults/plan",
        "//verbs_sim/remote:protocol",
        "@com_google_absl//absl/functional:function_ref",
        "@rdma_core//:ibverbs",
    ],
)

# It is preloaded into shells, so it takes no sanitizer in any configuration.
dropin_library(
    name = "libfaultline_view.so",
    srcs = [
        "view.h",
        "view_notices.cc",
        "view_paths.cc",
    ],
    copts = [
        "-fno-exceptions",
        "-fno-sanitize=all",
    ],
    linkopts = [
        "-nodefaultlibs",
        "-lc",
    ],
    soname = "libfaultline_view.so",
    version_script = "view.map",
    deps = [
        ":reports",
        "//verbs_sim/remote:layout",
    ],
)
