"""A shared library that is loaded into other people's programs."""

load("//tools/build:cc.bzl", "cc_binary")

def dropin_library(name, soname, version_script, linkopts = [], additional_linker_inputs = [], **kwargs):
    """Exports only what `version_script` lists, and is never unloaded.

    Args:
      name: the file's name, which must differ from every real library's.
      soname: the name that programs ask for.
      version_script: the linker's list of symbols and versions.
      linkopts: further options for the linker.
      additional_linker_inputs: the files that those name.
      **kwargs: as for cc_binary.
    """
    cc_binary(
        name = name,
        additional_linker_inputs = additional_linker_inputs + [version_script],
        linkopts = linkopts + [
            "-Wl,-soname," + soname,
            "-Wl,--version-script=$(location %s)" % version_script,
            "-Wl,-z,nodelete",
            # Every process of a run pays for each library that these load.
            "-Wl,--as-needed",
            "-Wl,-Bsymbolic-functions",
        ],
        linkshared = True,
        **kwargs
    )
