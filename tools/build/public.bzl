"""What a user of Faultline may include, through Bazel and once installed."""

# Bazel 4 and 7 have these built in, and nowhere to load them from.
_CC_INFO = CcInfo  # buildifier: disable=native-cc-info
_CC_COMMON = cc_common  # buildifier: disable=native-cc-common

# Each of these is a promise: see docs/compatibility.md.
PUBLIC_HEADERS = [
    "faults/faults.h",
    "faults/plan/cm_names.h",
    "faults/plan/format.h",
    "faults/plan/parse.h",
    "faults/plan/plan.h",
    "faults/search/fault_kind.h",
    "faults/testing.h",
    "faults/testing/cell.h",
    "faults/testing/matrix.h",
    "transport/callback.h",
    "transport/counters.h",
    "transport/devices.h",
    "transport/endpoint.h",
    "transport/group.h",
    "transport/lanes.h",
    "transport/memory.h",
    "transport/operation.h",
    "transport/options.h",
    "transport/peer.h",
    "transport/platform/backend.h",
    "transport/platform/platform.h",
    "transport/platform/version.h",
    "transport/transport.h",
    "transport/verbs/cm_names.h",
    "transport/verbs/handle.h",
    "transport/verbs/names.h",
    "transport/verbs/recorder/flight_recorder.h",
    "transport/verbs/trace_event.h",
    "transport/verbs/verb.h",
    "transport/verbs/verb_list.h",
    "transport/verbs/verb_status.h",
    "transport/verbs/verbs.h",
    "verbs_sim/device/device_memory.h",
    "verbs_sim/world.h",
    "verbs_sim/world/finding.h",
    "verbs_sim/world/options.h",
]

def _is_offered(header, repository):
    label = header.owner
    return label.workspace_name != repository or "%s/%s" % (label.package, label.name) in PUBLIC_HEADERS

def _public_library_impl(ctx):
    whole = _CC_COMMON.merge_cc_infos(cc_infos = [target[_CC_INFO] for target in ctx.attr.deps])
    context = whole.compilation_context
    headers = [header for header in context.headers.to_list() if _is_offered(header, ctx.label.workspace_name)]
    return [_CC_INFO(
        compilation_context = _CC_COMMON.create_compilation_context(
            defines = context.defines,
            headers = depset(headers),
            includes = context.includes,
            quote_includes = context.quote_includes,
            system_includes = context.system_includes,
        ),
        linking_context = whole.linking_context,
    )]

public_library = rule(
    doc = """Links as `deps` do, but offers none of our headers beyond PUBLIC_HEADERS.

A cc_library would pass on every header below it. Code of ours that needs one of
those depends on the library that has it.""",
    implementation = _public_library_impl,
    attrs = {"deps": attr.label_list(providers = [_CC_INFO])},
    provides = [_CC_INFO],
)
