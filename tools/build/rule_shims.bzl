"""Stand-ins for the rule sets that Bazel 4 to 7 would otherwise download."""

def _forward(rules):
    return "".join(["def %s(**kwargs):\n    native.%s(**kwargs)\n" % (rule, rule) for rule in rules])

def _nothing(functions):
    return "".join(["def %s(*args, **kwargs):\n    pass\n" % name for name in functions])

RULE_SHIMS = {
    "bazel_skylib": {
        "bzl_library.bzl": _nothing(["bzl_library"]),
        "lib/paths.bzl": "paths = struct()\n",
        "rules/common_settings.bzl": _nothing(["bool_flag", "string_setting"]),
    },
    "remote_coverage_tools": {
        "BUILD": "\n".join([
            "filegroup(name = %r, srcs = [\"no_coverage\"], visibility = [\"//visibility:public\"])" % name
            for name in ["coverage_report_generator", "lcov_merger"]
        ]),
        "no_coverage": "#!/bin/sh\necho 'use tools/dev coverage' >&2\nexit 1\n",
    },
    "rules_cc": {
        "cc/built_in.bzl": "built_in = struct(CcInfo = CcInfo, cc_common = cc_common)\n",
        "cc/defs.bzl": "load(\":built_in.bzl\", \"built_in\")\n" +
                       "CcInfo = built_in.CcInfo\ncc_common = built_in.cc_common\n" +
                       _forward(["cc_binary", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"]),
    },
    "rules_java": {
        "java/defs.bzl": _forward(["java_binary", "java_import", "java_library", "java_runtime", "java_toolchain"]),
    },
    "rules_python": {
        "python/defs.bzl": _forward(["py_binary", "py_library", "py_test"]),
        "python/repositories.bzl": _nothing(["py_repositories"]),
    },
    "rules_shell": {
        "shell/sh_binary.bzl": _forward(["sh_binary"]),
        "shell/sh_test.bzl": _forward(["sh_test"]),
    },
}

def _rule_shim_impl(ctx):
    for path in ctx.attr.files:
        ctx.file("/".join(path.split("/")[:-1] + ["BUILD"]), "")
    for path, content in ctx.attr.files.items():
        ctx.file(path, content)

rule_shim = repository_rule(
    implementation = _rule_shim_impl,
    attrs = {"files": attr.string_dict(mandatory = True)},
)
