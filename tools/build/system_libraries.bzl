"""Exposes libraries that pkg-config knows under their upstream Bazel labels."""

def _pkg_config(ctx, option, module):
    tool = ctx.which("pkg-config")
    if not tool:
        fail("pkg-config is missing: install Debian's pkg-config, or run tools/dev setup")
    result = ctx.execute([tool, option, module])
    if result.return_code:
        fail("pkg-config does not know %s: install Debian's %s, or run tools/dev setup" %
             (module, ctx.attr.debian_package))
    return [flag for flag in result.stdout.strip().split(" ") if flag]

def _library(ctx, name, module):
    headers_only = module.startswith("headers:")
    module = module.split(":")[-1]
    linkopts = _pkg_config(ctx, "--libs", module)
    return "native_cc_library(name = %r, linkopts = %r, visibility = [\"//visibility:public\"])" % (
        name,
        [] if headers_only else linkopts,
    )

def _system_library_impl(ctx):
    packages = {"": []}
    for label, module in ctx.attr.targets.items():
        package, name = label.split(":")
        packages.setdefault(package, []).append(_library(ctx, name, module))
    ctx.file("native.bzl", "def native_cc_library(**kwargs):\n    native.cc_library(**kwargs)\n")
    for package, rules in packages.items():
        header = "load(\"//:native.bzl\", \"native_cc_library\")"
        ctx.file((package + "/" if package else "") + "BUILD", "\n".join([header] + rules) + "\n")

system_library = repository_rule(
    implementation = _system_library_impl,
    attrs = {
        "debian_package": attr.string(mandatory = True),
        "targets": attr.string_dict(
            doc = "'package:name' to a pkg-config module; 'headers:MODULE' links nothing.",
            mandatory = True,
        ),
    },
    environ = ["PKG_CONFIG_PATH"],
    configure = True,
)
