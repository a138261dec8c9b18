load("//tools/build:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "text",
    srcs = [
        "decoder.cc",
        "input_file.cc",
        "output_file.cc",
    ],
    hdrs = [
        "decoder.h",
        "input_file.h",
        "output_file.h",
    ],
    visibility = ["//:simulator_and_above"],
    deps = [
        "@com_google_absl//absl/cleanup",
        "@com_google_absl//absl/functional:function_ref",
        "@com_google_absl//absl/status",
        "@com_google_absl//absl/status:statusor",
        "@com_google_absl//absl/strings",
    ],
)

cc_test(
    name = "text_test",
    size = "small",
    srcs = ["text_test.cc"],
    deps = [
        ":text",
        "@com_google_googletest//:gtest_main",
    ],
)
