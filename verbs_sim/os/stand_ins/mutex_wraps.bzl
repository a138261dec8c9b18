"""Sends calls of absl::Mutex to locks.cc even when abseil is linked statically."""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common")

# The mangled names hold abseil's inline namespace, which its options.h gives.
_SCRIPT = """
set -eu
option() { sed -n "s/^#define ABSL_OPTION_$1  *//p" "$2"; }
namespace=
if [ "$(option USE_INLINE_NAMESPACE "$1")" = 1 ]; then
  namespace=$(option INLINE_NAMESPACE_NAME "$1")
  namespace=${#namespace}$namespace
fi
for pair in 4Lock=lock 4lock=lock 10ReaderLock=lock_shared 11lock_shared=lock_shared; do
  symbol=_ZN4absl${namespace}5Mutex${pair%=*}Ev
  echo "--wrap=$symbol --defsym=__wrap_$symbol=faultline_absl_${pair#*=}"
done >"$2"
"""

def _mutex_wraps_impl(ctx):
    headers = ctx.attr.abseil[CcInfo].compilation_context.headers.to_list()
    options = [header for header in headers if header.path.endswith("absl/base/options.h")]
    if not options:
        # The distribution's abseil, which is shared.
        return [CcInfo()]
    flags = ctx.actions.declare_file(ctx.label.name + ".linker_flags")
    ctx.actions.run_shell(
        inputs = options[:1],
        outputs = [flags],
        command = _SCRIPT,
        arguments = [options[0].path, flags.path],
        use_default_shell_env = True,
    )
    linked = cc_common.create_linker_input(
        owner = ctx.label,
        user_link_flags = depset(["-Wl,@" + flags.path]),
        additional_inputs = depset([flags]),
    )
    return [CcInfo(linking_context = cc_common.create_linking_context(linker_inputs = depset([linked])))]

mutex_wraps = rule(
    implementation = _mutex_wraps_impl,
    attrs = {"abseil": attr.label(mandatory = True, providers = [CcInfo])},
    provides = [CcInfo],
)
