"""Exposes libraries that pkg-config knows under their upstream Bazel labels."""

def _pkg_config(ctx, option, module):
    tool = ctx.which("pkg-config")
    if not tool:
        fail("pkg-config is missing: install Debian's pkg-config, or run tools/dev setup")
    result = ctx.execute([tool, option, module])
    if result.return_code:
        fail("pkg-config does not know %s: install Debian's %s, or run tools/dev setup\n%s" %
             (module, ctx.attr.debian_package, result.stderr))

    # pkg-config puts a backslash before a space in a path.
    flags = result.stdout.replace("\\ ", "\t").strip().split(" ")
    return [flag.replace("\t", " ") for flag in flags if flag]

def _values(flags, option):
    return [flag[len(option):] for flag in flags if flag.startswith(option)]

def _headers(ctx, cflags):
    """Bazel takes no include path outside the build, so the headers are linked into it."""
    for name in ctx.attr.headers:
        for folder in _values(cflags, "-I"):
            if ctx.path(folder + "/" + name).exists:
                ctx.symlink(folder + "/" + name, "include/" + name)
                break
    return "cc_library(name = \"cflags\", hdrs = %s, includes = %r, defines = %r)" % (
        "glob([\"include/**\"], allow_empty = True)",
        ["include"] if ctx.path("include").exists else [],
        depset(_values(cflags, "-D")).to_list(),
    )

def _linkopts(ctx, module):
    flags = _pkg_config(ctx, "--libs", module)

    # The loader does not look in those folders by itself.
    flags += ["-Wl,--enable-new-dtags,-rpath," + folder for folder in _values(flags, "-L")]
    return [flag.replace(" ", "\\ ") for flag in flags]

def _system_library_impl(ctx):
    packages = {"": []}
    cflags = []
    for label, spec in ctx.attr.targets.items():
        package, name = label.split(":")
        module = spec.split(":")[-1]
        cflags += _pkg_config(ctx, "--cflags", module)
        packages.setdefault(package, []).append("cc_library(name = %r, linkopts = %r, deps = [\"//:cflags\"])" % (
            name,
            [] if spec.startswith("headers:") else _linkopts(ctx, module),
        ))
    packages[""].append(_headers(ctx, cflags))
    for package, rules in packages.items():
        ctx.file((package + "/" if package else "") + "BUILD", "\n".join([
            "load(\"@rules_cc//cc:defs.bzl\", \"cc_library\")",
            "package(default_visibility = [\"//visibility:public\"])",
        ] + rules) + "\n")

system_library = repository_rule(
    implementation = _system_library_impl,
    attrs = {
        "debian_package": attr.string(mandatory = True),
        "headers": attr.string_list(doc = "Its files and folders in an include folder."),
        "targets": attr.string_dict(
            doc = "'package:name' to a pkg-config module; 'headers:MODULE' links nothing.",
            mandatory = True,
        ),
    },
    environ = ["PKG_CONFIG_LIBDIR", "PKG_CONFIG_PATH", "PKG_CONFIG_SYSROOT_DIR"],
    configure = True,
)
