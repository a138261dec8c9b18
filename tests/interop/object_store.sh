#!/usr/bin/env bash
# The example object store on Soft-RoCE: a put and a get of 1 MiB.
set -euo pipefail

store=bazel-bin/examples/object_store/object_store

if [[ ${1:-} != --in-guest ]]; then
  tools/bazel build //examples/object_store
  exec tools/interop/softroce-vm "$0" --in-guest
fi

object() { seq 165000; }

"$store" serve 127.0.0.1:7473 &
server=$!
object | "$store" put 127.0.0.1:7473 numbers
got=$("$store" get 127.0.0.1:7473 numbers | cksum)
kill "$server"
wait "$server"
[[ $got == "$(object | cksum)" ]]
echo "object store: the object came back whole"
