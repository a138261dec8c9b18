#!/usr/bin/env bash
# multinode: 64 simulated ranks; four under mpirun on Soft-RoCE; and a killed peer there.
set -euo pipefail

multinode=bazel-bin/tools/multinode
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# fails COMMAND...: it must exit with 1. Leaves its complaints in the log.
fails() {
  local status=0
  "$@" 2>"$log" || status=$?
  head -n 3 "$log"
  ((status == 1))
}

if [[ ${1:-} != --in-guest ]]; then
  tools/bazel build //tools:multinode
  "$multinode" --ranks=64 --fault='packet p=0.01 -> drop'
  fails "$multinode" --ranks=64 --fault='packet p=0.01 -> drop' --fault='at 2s host=host3 -> crash'
  (($(grep -c 'rank 3 is lost.*; 0 verbs objects left$' "$log") == 63 && $(wc -l <"$log") == 63))
  tools/interop/softroce-vm "$0" --in-guest
  exit
fi

mpirun --allow-run-as-root --oversubscribe --mca plm isolated -n 4 "$multinode" | tee "$log"
(($(grep -c '^rank . of 4 passed' "$log") == 4))

# Without mpirun, which would kill the survivor too. Rank 1 dies once thousands
# of packets have arrived.
endless=("$multinode" --root=127.0.0.1:7472 --pattern=mesh --method=rma --bytes=65536 --rounds=100000000)
received() { rdma statistic show link rxe0/1 | sed -n 's/.*rcvd_pkts \([0-9]*\).*/\1/p'; }
before=$(received)
PMI_SIZE=2 PMI_RANK=1 "${endless[@]}" &
victim=$!
{
  while (($(received) < before + 5000)); do sleep 0.2; done
  kill -KILL "$victim"
} &
fails env PMI_SIZE=2 PMI_RANK=0 "${endless[@]}"
grep -q 'rank 1 is lost.*; 0 verbs objects left$' "$log"
