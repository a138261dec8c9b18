load("@faultline//tools/build:system_modules.bzl", "system_aliases")

system_aliases(name = "com_googlesource_code_re2")
