load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:project"])

cc_library(
    name = "platform",
    hdrs = [
        "backend.h",
        "platform.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//transport/verbs",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
