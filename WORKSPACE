workspace(name = "faultline")

load("//tools/build:deps.bzl", "faultline_dependencies")

faultline_dependencies()
