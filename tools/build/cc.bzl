"""The C++ rules of this tree, which compile a target's sources as one unit.

Nearly all the time of a compile goes on the same standard and abseil templates,
so this builds the tree several times faster. The price is that the files of one
target must not give two private things the same name. `--define=unity=off`
compiles each file by itself, which is quicker when editing one of them.
"""

load("@rules_cc//cc:defs.bzl", _cc_binary = "cc_binary", _cc_library = "cc_library", _cc_test = "cc_test")

def _unit_impl(ctx):
    ctx.actions.write(ctx.outputs.out, "".join([
        "#include \"%s/%s\"\n" % (ctx.label.package, source)
        for source in ctx.attr.sources
    ]))

_unit = rule(
    implementation = _unit_impl,
    attrs = {
        "out": attr.output(),
        "sources": attr.string_list(),
    },
)

def _define(cc_rule, name, srcs = [], deps = [], copts = [], unity = True, **kwargs):
    # Otherwise position-independent code inlines no function that it exports.
    kwargs["copts"] = copts + select({
        "//tools/build:opt": ["-fno-semantic-interposition"],
        "//conditions:default": [],
    })
    sources = [source for source in srcs if source.endswith(".cc") and ":" not in source]
    if not unity or len(sources) < 2:
        cc_rule(name = name, srcs = srcs, deps = deps, **kwargs)
        return
    private = {"tags": ["manual"], "visibility": ["//visibility:private"]}
    _unit(name = name + "_unit", sources = sources, out = name + "_unit.cc", **private)
    _cc_library(name = name + "_sources", textual_hdrs = sources, **private)
    cc_rule(
        name = name,
        srcs = [source for source in srcs if source not in sources] + select({
            "//tools/build:unity_off": sources,
            "//conditions:default": [name + "_unit.cc"],
        }),
        deps = deps + [name + "_sources"],
        **kwargs
    )

def cc_binary(name, **kwargs):
    _define(_cc_binary, name, **kwargs)

def cc_library(name, **kwargs):
    _define(_cc_library, name, **kwargs)

def cc_test(name, **kwargs):
    _define(_cc_test, name, **kwargs)
