"""Bazel libraries as one static library, for builds that are not Bazel's."""

load("@rules_cc//cc:defs.bzl", "CcInfo")

def _linker_inputs(targets):
    return depset(
        transitive = [target[CcInfo].linking_context.linker_inputs for target in targets],
        order = "topological",
    ).to_list()

_SCRIPT = """
set -eu
archive=$1 merge=$2
shift 2
if [ "$merge" = True ]; then
  ld --relocatable --output "$archive.o" "$@"
  set -- "$archive.o"
fi
ar qcsD "$archive" "$@"
"""

def _static_archive_impl(ctx):
    elsewhere = {linked.owner: True for linked in _linker_inputs(ctx.attr.minus)}
    objects = []
    flags = {}
    flag_files = []
    merge = False
    for linked in _linker_inputs(ctx.attr.deps):
        flags.update({flag: True for flag in linked.user_link_flags})
        flag_files.extend(linked.additional_inputs)
        if linked.owner not in elsewhere:
            for library in linked.libraries:
                objects.extend(library.pic_objects or library.objects)

                # A linker skips the members that nothing names. As one member,
                # those that must always be linked come along with the rest.
                merge = merge or library.alwayslink

    archive = ctx.actions.declare_file("lib%s.a" % ctx.label.name)
    ctx.actions.run_shell(
        inputs = objects,
        outputs = [archive],
        command = _SCRIPT,
        arguments = [archive.path, str(merge)] + [file.path for file in objects],
        use_default_shell_env = True,
    )
    link_flags = ctx.actions.declare_file(ctx.label.name + ".flags")
    ctx.actions.write(link_flags, " ".join([flag.replace(" ", "\\ ") for flag in flags]) + "\n")
    headers = ctx.actions.declare_file(ctx.label.name + ".headers")
    ctx.actions.write(headers, "".join([
        header.short_path + "\n"
        for target in ctx.attr.deps
        for header in target[CcInfo].compilation_context.headers.to_list()
        if header.is_source and header.owner.workspace_root == ctx.label.workspace_root
    ]))
    return [DefaultInfo(files = depset([archive, link_flags, headers] + flag_files))]

static_archive = rule(
    doc = "Makes libNAME.a, NAME.flags (the system libraries to link) and NAME.headers (the public ones).",
    implementation = _static_archive_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "minus": attr.label_list(providers = [CcInfo], doc = "What other archives hold."),
    },
)
