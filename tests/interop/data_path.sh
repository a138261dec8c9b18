#!/usr/bin/env bash
# Every scenario of the transport's data path, on Soft-RoCE.
set -euo pipefail

tools/bazel build //tests/interop/data_path:data_path_test
tools/interop/softroce-vm \
  "$PWD/bazel-bin/tests/interop/data_path/data_path_test"
