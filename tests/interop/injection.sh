#!/usr/bin/env bash
# Faults on completions, events and destroys, injected over Soft-RoCE.
set -euo pipefail

tools/bazel build //tests/conformance:injection_test
tools/interop/softroce-vm "$PWD/bazel-bin/tests/conformance/injection_test" --hardware --gtest_brief=1
