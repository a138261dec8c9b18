load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = ["//:simulator_and_above"])

cc_library(
    name = "link",
    hdrs = ["link.h"],
    deps = [
        "//transport/verbs",
        "//verbs_sim/cm:protocol",
        "@com_google_absl//absl/functional:function_ref",
        "@rdma_core//:headers",
    ],
)

# Every public function of librdmacm. Whoever links it supplies libibverbs and
# LibraryOfCaller.
cc_library(
    name = "rdmacm",
    srcs = [
        "connections.cc",
        "devices.cc",
        "endpoints.cc",
        "events.cc",
        "ids.cc",
        "library.cc",
        "newer_calls.cc",
        "queues.cc",
        "rsockets.cc",
    ],
    hdrs = [
        "devices.h",
        "library.h",
    ],
    linkstatic = True,
    deps = [
        ":link",
        "//transport/verbs",
        "//verbs_sim/abi:c_errors",
        "//verbs_sim/cm:protocol",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/strings",
        "@rdma_cm//:headers",
        "@rdma_core//:headers",
    ],
    alwayslink = True,
)
