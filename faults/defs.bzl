"""The Bazel rules for fault matrices, and for sweeps of any binary."""

load("@rules_cc//cc:defs.bzl", "cc_test")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

_TESTING = Label("//faults:testing")

def _is_testing(dep):
    return str(dep).endswith("//faults:testing")

def fault_matrix_test(
        name,
        srcs = [],
        deps = [],
        plans = [],
        profiles = ["strict"],
        depth = None,
        seeds = None,
        max_singles = None,
        max_pairs = None,
        process_per_cell = False,
        args = [],
        data = [],
        known = None,
        all_faults = False,
        copts = [],
        **kwargs):
    """A GoogleTest binary that searches each FAULT_MATRIX in it for bugs.

    Args:
      name: The test's name.
      srcs: Sources, with FAULT_MATRIX and perhaps plain TEST.
      deps: Their dependencies; //faults:testing is added. A library that
        holds a FAULT_MATRIX needs `alwayslink = True`.
      plans: Plan files to run as regression tests. One whose name starts with
        "Suite.Name." is for that matrix; any other is for all.
      profiles: The device profiles on which each matrix runs.
      depth: 1 for single faults; 2, the default, adds pairs.
      seeds: The number of random runs; 200 by default.
      max_singles: Single faults are sampled beyond this many; 2000 by default.
      max_pairs: Pairs are sampled beyond this many; 500 by default.
      process_per_cell: Whether each cell needs a fresh process.
      args: More flags for the test.
      data: Files that the test reads.
      known: A file of accepted findings.
      all_faults: Whether to add what only a misbehaving driver does.
      copts: As for cc_test. Line tables are added for the reports; Bazel keeps
        them only with `--strip=never`.
      **kwargs: For cc_test: `shard_count`, `size`, `tags` and so on.
    """
    numbers = {
        "depth": depth,
        "max_pairs": max_pairs,
        "max_singles": max_singles,
        "seeds": seeds,
    }
    flags = ["--default_%s=%d" % (flag, value) for flag, value in numbers.items() if value != None]
    flags.append("--profiles=" + ",".join(profiles))
    flags.extend(["--regression=$(rootpath %s)" % plan for plan in plans])
    if process_per_cell:
        flags.append("--process_per_cell")
    if all_faults:
        flags.append("--all-faults")
    if known:
        flags.append("--known=$(rootpath %s)" % known)
    cc_test(
        name = name,
        srcs = srcs,
        deps = [_TESTING] + [dep for dep in deps if not _is_testing(dep)],
        args = flags + args,
        data = data + plans + ([known] if known else []),
        copts = ["-g1"] + copts,
        **kwargs
    )

def _quoted(word):
    """One word of a test's `args`, which Bazel expands and then splits."""
    return "'%s'" % word.replace("'", "'\\''")

def fault_sweep_test(
        name,
        binary,
        binary_args = [],
        plans = [],
        profile = "strict",
        depth = 1,
        leaks = False,
        handled_exits = [],
        cell_timeout = "10s",
        args = [],
        data = [],
        servers = [],
        known = None,
        budget = None,
        **kwargs):
    """Runs `faultline sweep` on a binary that links or loads libibverbs.

    Args:
      name: The test's name.
      binary: Any executable target, such as a cc_test. It needs no change.
      binary_args: Its arguments; $(rootpath) is expanded.
      plans: Plan files to run as regression tests, before the sweep.
      profile: The device profile.
      depth: 1 for single faults; 2 adds pairs.
      leaks: Whether objects alive at exit are a finding.
      handled_exits: The statuses, beside 0, with which it may exit under a
        fault. Any other is a finding, as a test's failure should be.
      cell_timeout: A run that takes longer is a hang.
      args: More flags for `faultline sweep`.
      data: Files that the binary reads.
      servers: Shell commands, of which `binary` is the client; $(rootpath) is
        expanded. Put their programs in `data`.
      known: A file of accepted findings.
      budget: For each shard, such as "4m".
      **kwargs: As for sh_test: `shard_count`, `size`, `tags` and so on.
    """
    faultline = str(Label("//tools:faultline"))
    flags = [
        "--device=" + profile,
        "--depth=%d" % depth,
        "--timeout=" + cell_timeout,
        "--handled-exit=" + ",".join([str(status) for status in [0] + handled_exits]),
    ] + (["--leaks"] if leaks else [])
    flags.extend([_quoted("--server=" + server) for server in servers])
    if known:
        flags.append("--known=$(rootpath %s)" % known)
    if budget:
        flags.append("--budget=" + budget)
    sh_test(
        name = name,
        srcs = [Label("//tools/runner:sweep-test")],
        args = ["$(rootpath %s)" % file for file in [faultline] + plans] + flags + args +
               ["--", "./$(rootpath %s)" % binary] + [_quoted(word) for word in binary_args],
        data = [faultline, binary] + plans + data + ([known] if known else []),
        **kwargs
    )
