load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:simulator_and_above"])

cc_library(
    name = "world",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//transport/platform",
        "//transport/verbs",
        "@com_google_absl//absl/functional:any_invocable",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
