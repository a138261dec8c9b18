config_setting(
    name = "unity_off",
    define_values = {"unity": "off"},
    visibility = ["//:project"],
)

config_setting(
    name = "asan",
    define_values = {"sanitizer": "asan"},
    visibility = ["//:project"],
)

config_setting(
    name = "opt",
    values = {"compilation_mode": "opt"},
    visibility = ["//:project"],
)
