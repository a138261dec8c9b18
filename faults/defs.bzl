"""The Bazel rule for fault matrices."""

load("@rules_cc//cc:defs.bzl", "cc_test")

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
    cc_test(
        name = name,
        srcs = srcs,
        deps = [_TESTING] + [dep for dep in deps if not _is_testing(dep)],
        args = flags + args,
        data = data + plans,
        **kwargs
    )
