"""For the modules in system_modules/, which stand in for the registry's."""

load(":deps.bzl", "system_targets")

def system_aliases(name):
    """Gives this package the targets that the system's library has in it.

    Args:
      name: the library's name in deps.bzl.
    """
    for target in system_targets(name):
        package, alias = target.split(":")
        if package == native.package_name():
            native.alias(
                name = alias,
                actual = Label("@system_%s//%s" % (name, target)),
                visibility = ["//visibility:public"],
            )
