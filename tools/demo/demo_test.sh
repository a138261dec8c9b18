#!/bin/bash
# The demo tells its story, and a cell is the same in any process.
set -euo pipefail

faultline=$PWD/$1
grep -q GTEST_ "${faultline%/*}/demo/demo"
cd "$TEST_TMPDIR"

"$faultline" demo --singles=24 --out=report 2>&1 | tee log
grep -q '^The transport had 0 findings' log
grep -q '^    destroy_qp host=client nth=1 -> EIO$' log
grep -q '^    in .* at .*teardown_bug/.*\.cc:[0-9]*$' log
[[ -s report/Transport.ConnectTransferTeardown.html ]]
[[ -s report/Transport.GeneratedWorkloads.html ]]

echo "The command that it prints replays the bug."
status=0
PATH=$(dirname "$faultline"):$PATH \
  bash -c "$(sed -n '/^Replay:/{n;p;}' log)" 2>replay || status=$?
[[ $status == 1 ]]
grep -q '^faultline: leak:' replay

echo "One seed and plan give one trace, and another seed gives another."
trace() {
  "$faultline" demo --replay=Transport.ConnectTransferTeardown --seed="$1" \
    --fault='packet p=0.1 -> drop' --fault='destroy_qp nth=1 -> EBUSY' \
    --trace="$2"
}
trace 7 first
# Fresh memory holds other bytes in this one.
MALLOC_PERTURB_=77 trace 7 second
trace 8 other
grep -q '"fault"' first
cmp first second
if cmp -s first other; then exit 1; fi
