config_setting(
    name = "unity_off",
    define_values = {"unity": "off"},
    visibility = ["//:project"],
)
