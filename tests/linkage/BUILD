load("@rules_shell//shell:sh_test.bzl", "sh_test")

sh_test(
    name = "transport_only_test",
    size = "small",
    srcs = ["transport_only_test.sh"],
    args = [
        "$(rootpath //examples/client_server:server)",
        "$(rootpath //tools:multinode)",
    ],
    data = [
        "//examples/client_server:server",
        "//tools:multinode",
    ],
)
