load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:transport_and_tests"])

cc_library(
    name = "connection",
    hdrs = [
        "data_plane.h",
        "manager.h",
    ],
    deps = [
        "//transport:options",
        "//transport/device",
        "//transport/platform",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
        "@com_google_absl//absl/time",
        "@com_google_absl//absl/types:span",
    ],
)
