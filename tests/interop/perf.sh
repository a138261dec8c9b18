#!/usr/bin/env bash
# `faultline perf` on Soft-RoCE, beside perftest and ucx_perftest.
set -euo pipefail

if [[ ${1:-} != --in-guest ]]; then
  tools/bazel build -c opt //tools:faultline
  VM_SECONDS=900 exec tools/interop/softroce-vm "$0" --in-guest bazel-bin/tools/faultline
fi

# With its check of the destination's GID, UCX drops Soft-RoCE's datagrams.
export UCX_UD_VERBS_ETH_DGID_CHECK=n
"$2" perf --gid-index=1 --listen 192.0.2.1:7471 &
table=$("$2" perf --gid-index=1 --iterations=100 192.0.2.1:7471)
wait $!
echo "$table"
(($(grep -cE '( +[0-9]+\.[0-9]+){3}  (us|MB/s)$' <<<"$table") == 6))
