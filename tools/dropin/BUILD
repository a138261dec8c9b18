load("//tools/build:cc.bzl", "cc_binary", "cc_library")
load(":library.bzl", "dropin_library")

package(default_visibility = ["//:tools_and_tests"])

exports_files(["libibverbs.map"])

# For what is preloaded into every program. A symbol left undefined would be
# found in C++ programs, and stop all others.
ONLY_LIBC = [
    "-nodefaultlibs",
    "-lc",
    "-lgcc",
    "-lgcc_eh",
    "-Wl,-z,defs",
]

# `faultline run` links the libraries into a folder of its own, under their sonames.
filegroup(
    name = "libraries",
    srcs = [
        ":faultline-conductor",
        ":libfaultline_cm.so",
        ":libfaultline_crashes.so",
        ":libfaultline_hardware.so",
        ":libfaultline_turns.so",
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
    name = "client",
    srcs = [
        "membership.cc",
        "process_layers.cc",
        "stepping_verbs.cc",
    ],
    hdrs = [
        "membership.h",
        "process_layers.h",
        "stepping_verbs.h",
    ],
    deps = [
        ":reports",
        ":site_report",
        "//faults/apply:cm_faults",
        "//faults/inject",
        "//faults/plan",
        "//stacks:unwind",
        "//transport/platform",
        "//transport/platform:tsan",
        "//transport/verbs",
        "//transport/verbs:traits",
        "//transport/verbs/recorder:trace_writer",
        "//transport/verbs/recorder:tracing_verbs",
        "//verbs_sim/cm:protocol",
        "//verbs_sim/remote:client",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
    ],
)

dropin_library(
    name = "libfaultline_verbs.so",
    srcs = [
        "private_symbols.cc",
        "runner_cm_link.cc",
        "runner_cm_link.h",
        "simulated.cc",
    ],
    soname = "libibverbs.so.1",
    version_script = "libibverbs.map",
    deps = [
        ":client",
        "//verbs_sim/abi",
        "//verbs_sim/abi:verbs",
        "//verbs_sim/abi/rdmacm:link",
        "//verbs_sim/remote:client",
        "//verbs_sim/remote:protocol",
        "@rdma_core//:headers",
    ],
)

# Only a soname to depend on, with no versions. In a run, it leads to the
# libibverbs that the process has loaded.
cc_binary(
    name = "libfaultline_real_verbs.so",
    linkopts = ["-Wl,-soname,libibverbs.so.1"],
    linkshared = True,
    deps = [":reports"],
)

# It defines only the verbs of the table; dlsym finds any other in the real library.
dropin_library(
    name = "libfaultline_hardware.so",
    srcs = ["hardware.cc"],
    additional_linker_inputs = [":libfaultline_real_verbs.so"],
    linkopts = ["-Wl,--push-state,--no-as-needed,$(location :libfaultline_real_verbs.so),--pop-state"],
    soname = "libfaultline_hardware.so",
    version_script = "libibverbs.map",
    deps = [
        ":client",
        ":reports",
        "//transport/platform:tsan",
        "//transport/verbs",
        "//transport/verbs:hardware",
        "//verbs_sim/abi:verbs",
    ],
)

dropin_library(
    name = "libfaultline_cm.so",
    srcs = ["rdmacm.cc"],
    linkopts = ["-ldl"],
    soname = "librdmacm.so.1",
    version_script = "librdmacm.map",
    deps = [
        "//transport/platform:tsan",
        "//verbs_sim/abi/rdmacm",
        "//verbs_sim/abi/rdmacm:link",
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
        "view_starts.cc",
        "view_verbs.cc",
    ],
    copts = [
        "-O2",  # For the jump at the end of dlopen.
        "-fno-exceptions",
        "-fno-sanitize=all",
    ],
    linkopts = ONLY_LIBC,
    soname = "libfaultline_view.so",
    version_script = "view.map",
    deps = [
        ":reports",
        "//verbs_sim/checks:replaced_pages",
        "//verbs_sim/remote:layout",
        "@valgrind//:headers",
    ],
)

SIGNALS = [
    "crash_notices.cc",
    "signals.cc",
    "signals.h",
    "view.h",
]

SIGNALS_DEPS = [
    ":reports",
    "//stacks:unwind",
    "//verbs_sim/remote:layout",
]

# The same. A run in real time has this one,
dropin_library(
    name = "libfaultline_crashes.so",
    srcs = SIGNALS + ["real_time_signals.cc"],
    copts = [
        "-O2",
        "-fno-exceptions",
        "-fno-sanitize=all",
    ],
    linkopts = ONLY_LIBC,
    soname = "libfaultline_crashes.so",
    version_script = "view.map",
    deps = SIGNALS_DEPS,
)

# and a deterministic run this one.
dropin_library(
    name = "libfaultline_turns.so",
    srcs = SIGNALS + [
        "turns.h",
        "turns_clock.cc",
        "turns_signals.cc",
        "turns_sources.cc",
        "turns_spin.cc",
    ],
    copts = [
        "-O2",
        "-fno-exceptions",
        "-fno-sanitize=all",
    ],
    linkopts = ONLY_LIBC + [
        # Other libraries read the time-stamp counter in their constructors.
        "-Wl,-z,initfirst",
    ],
    soname = "libfaultline_turns.so",
    version_script = "turns.map",
    deps = SIGNALS_DEPS,
)

# It runs among a command's processes, so it lies beside their libraries.
cc_binary(
    name = "faultline-conductor",
    linkopts = ["-Wl,--as-needed"],
    deps = ["//tools/runner:conductor"],
)
