#!/usr/bin/env bash
# The conformance suite, on Soft-RoCE.
set -euo pipefail

tools/bazel build //tests/conformance:conformance_test
tools/interop/softroce-vm "$PWD/bazel-bin/tests/conformance/conformance_test" --hardware --gtest_brief=1
