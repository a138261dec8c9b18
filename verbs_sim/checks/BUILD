load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "checks",
    srcs = [
        "guarded_access.cc",
        "pinned_pages.cc",
    ],
    hdrs = [
        "guarded_access.h",
        "pinned_pages.h",
    ],
    linkopts = ["-ldl"],
    visibility = ["//verbs_sim:__subpackages__"],
    deps = ["@com_google_absl//absl/strings"],
)
