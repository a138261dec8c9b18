"""The system's copies of Faultline's dependencies."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load(":rule_shims.bzl", "RULE_SHIMS", "rule_shim")
load(":system_libraries.bzl", "system_library")

_ABSEIL = {
    "algorithm:container": "algorithm_container",
    "base:base": "base",
    "base:core_headers": "core_headers",
    "cleanup:cleanup": "cleanup",
    "container:btree": "btree",
    "container:flat_hash_map": "flat_hash_map",
    "container:flat_hash_set": "flat_hash_set",
    "container:inlined_vector": "inlined_vector",
    "container:node_hash_map": "node_hash_map",
    "debugging:stacktrace": "stacktrace",
    "debugging:symbolize": "symbolize",
    "flags:flag": "flags",
    "flags:parse": "flags_parse",
    "flags:usage": "flags_usage",
    "functional:any_invocable": "any_invocable",
    "functional:function_ref": "function_ref",
    "hash:hash": "hash",
    "numeric:int128": "int128",
    "status:status": "status",
    "status:statusor": "statusor",
    "strings:cord": "cord",
    "strings:str_format": "str_format",
    "strings:strings": "strings",
    "synchronization:synchronization": "synchronization",
    "time:time": "time",
    "types:span": "span",
}

# Repository, Debian package, headers, targets.
_SYSTEM_LIBRARIES = [
    ("cli11", "libcli11-dev", ["CLI"], {":cli11": "headers:CLI11"}),
    ("com_github_google_benchmark", "libbenchmark-dev", ["benchmark"], {":benchmark": "benchmark"}),
    ("com_google_absl", "libabsl-dev", ["absl"], {"absl/" + label: "absl_" + module for label, module in _ABSEIL.items()}),
    ("com_google_googletest", "libgmock-dev", ["gmock", "gtest"], {":gtest": "gmock", ":gtest_main": "gmock_main"}),
    ("com_googlesource_code_re2", "libre2-dev", ["re2"], {":re2": "re2"}),
    ("elfutils", "libdw-dev", ["dwarf.h", "elfutils", "gelf.h", "libelf.h"], {":dw": "libdw"}),
    ("openssl", "libssl-dev", ["openssl"], {":crypto": "libcrypto"}),
    ("rapidjson", "rapidjson-dev", ["rapidjson"], {":rapidjson": "headers:RapidJSON"}),
    ("rdma_cm", "librdmacm-dev", ["infiniband", "rdma"], {":headers": "headers:librdmacm", ":rdmacm": "librdmacm"}),
    ("rdma_core", "libibverbs-dev", ["infiniband"], {":headers": "headers:libibverbs", ":ibverbs": "libibverbs"}),
    ("valgrind", "valgrind", ["memcheck.h", "valgrind.h"], {":headers": "headers:valgrind"}),
    ("zlib", "zlib1g-dev", ["zconf.h", "zlib.h"], {":zlib": "zlib"}),
]

def system_targets(repository):
    """Its targets, each as "package:name"."""
    return [target for name, _, _, targets in _SYSTEM_LIBRARIES if name == repository for target in targets]

def faultline_system_libraries():
    """Defines each library that the workspace has not defined already."""
    for name, debian_package, headers, targets in _SYSTEM_LIBRARIES:
        maybe(system_library, name = name, debian_package = debian_package, headers = headers, targets = targets)

def faultline_dependencies():
    """For WORKSPACE: the libraries, and stand-ins for rule sets not defined already."""

    # The stand-ins forward to built-in rules, which Bazel 8 began to remove.
    if native.bazel_version.split(".")[0] in ["", "4", "5", "6", "7"]:
        for name, files in RULE_SHIMS.items():
            maybe(rule_shim, name = name, files = files)
    faultline_system_libraries()
