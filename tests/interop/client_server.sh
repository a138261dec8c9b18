#!/usr/bin/env bash
# The example client and server on Soft-RoCE: clean, then with a refused destroy_qp.
set -euo pipefail

example=bazel-bin/examples/client_server
refused=bazel-bin/tests/interop/refused_destroy/refused_destroy

if [[ ${1:-} != --in-guest ]]; then
  tools/bazel build //examples/client_server:all //tests/interop/refused_destroy
  exec tools/interop/softroce-vm "$0" --in-guest
fi

"$example/server" 127.0.0.1:7471 &
"$example/client" 127.0.0.1:7471
wait $!

"$refused" server 127.0.0.1:7472 &
"$refused" client 127.0.0.1:7472
wait $!
