load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:tools_and_tests"])

cc_library(
    name = "process",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    deps = [
        "//stacks:stopped_process",
        "//verbs_sim/os",
        "//verbs_sim/remote:layout",
        "//verbs_sim/remote:protocol",
        "//verbs_sim/world",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/strings:str_format",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
