#!/bin/bash
# planted_bug_test.sh BINARY: the matrix of examples/rdma_cm finds the bug that is
# planted there, by a fault in the connection manager, and replays it.
set -euo pipefail

binary=$PWD/$1
cd "$TEST_TMPDIR"
unset TEST_TARGET XML_OUTPUT_FILE TESTBRIDGE_TEST_ONLY TEST_PREMATURE_EXIT_FILE
export TEST_UNDECLARED_OUTPUTS_DIR=$PWD/outputs

# exits STATUS COMMAND...: leaves the output in the file `log`.
exits() {
  local status=0
  "${@:2}" >log 2>&1 || status=$?
  ((status == $1)) || { echo "FAILED: status $status, not $1, from ${*:2}" && cat log && exit 1; }
}
holds() { grep -qE -- "$2" "$1" || { echo "FAILED: no '$2' in $1" && cat "$1" && exit 1; }; }

echo "With no fault, the bug does not show."
exits 0 "$binary" --replay=Greeter.DeliversOrFailsAndLeaksNothing

echo "The search finds it, and has tried the calls and events of librdmacm."
exits 1 "$binary"
holds log 'leak: server/cm_id2, .* was never destroyed'
holds outputs/Greeter.*.strict.html 'rdma_accept host=server'
holds outputs/Greeter.*.strict.html 'cm_event host=server type=ESTABLISHED'

echo "It is one failure, whose plan is one rule that brings the leak back."
plans=(outputs/*.plan)
[[ ${#plans[@]} == 1 && $(grep -v '^#' "${plans[0]}" | grep -c -- '->') == 1 ]]
exits 1 "$binary" --replay=Greeter.DeliversOrFailsAndLeaksNothing --plan="${plans[0]}"
holds log 'leak: server/cm_id2'
holds log 'in greeter_receive'
