load("@faultline//tools/build:system_modules.bzl", "system_aliases")

system_aliases(name = "com_google_absl")
