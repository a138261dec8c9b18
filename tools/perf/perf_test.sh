#!/usr/bin/env bash
# perf_test.sh FAULTLINE: `faultline perf` between two simulated hosts, beside
# stand-ins that print what the other tools do.
# shellcheck disable=SC2016 # The inner shells expand these.
set -uo pipefail

# shellcheck source=tests/runner/checks.sh
source tests/runner/checks.sh

if [[ $(uname -m) != x86_64 ]] || ! unshare --user --map-root-user --pid --net --fork --mount-proc true; then
  echo "SKIPPED: this machine cannot make a deterministic run"
  exit 0
fi

# prints PROGRAM TEXT
prints() {
  printf '#!/bin/sh\necho "%s"\n' "$2" >"$work/$1"
  chmod +x "$work/$1"
}

# measures STATUS FAULT FLAG...
measures() {
  gives "$1" run --deterministic --fault="$2" -- env PATH="$work" /bin/sh -c '
    FAULTLINE_HOST=server "$0" perf --listen 127.0.0.1:7471 &
    FAULTLINE_HOST=client "$0" perf --iterations=5 "$@" 127.0.0.1:7471 && wait $!' "$faultline" "${@:3}"
}

harmless='open_device -> pass'
prints ib_send_lat ' 8 1000 1.00 9.00 1.20 1.25 0.10 2.00 3.00'
prints ib_write_bw ' 8 1000 20.00 15.26 2.000000'
prints ucx_perftest 'Final: 1000 0.4 0.6 0.500 15.2 15.2 2000000 2000000'
measures 0 "$harmless" --bytes=8
says '^send latency +8 +[0-9.]+ +1.25 +0.50  us$'
says '^send bandwidth +8 +[0-9.]+ +absent +16.00  MB/s$'
says '^put bandwidth +8 +[0-9.]+ +16.00 +16.00  MB/s$'

prints ib_write_bw 'Unable to create QP'
measures 1 "$harmless" --bytes=20000
says '^put bandwidth +20000 +[0-9.]+ +failed'
says 'Unable to create QP'

measures 2 'completion host=client opcode=RDMA_WRITE nth=2 -> status=RETRY_EXC_ERR' --alone --bytes=4096
says 'put bandwidth of 4096 bytes, to 127.0.0.1:7471: .*RETRY_EXC_ERR'
lacks '^put bandwidth'

gives 2 perf --bytes=0 host:1
says 'sizes from 1'
finish
