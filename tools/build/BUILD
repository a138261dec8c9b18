# Starlark and scripts of the build itself.
