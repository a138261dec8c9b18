"""The system's libraries, for bzlmod."""

load(":deps.bzl", "faultline_system_libraries")

system_libraries = module_extension(implementation = lambda _: faultline_system_libraries())
