#!/bin/bash
# planted_bug_test.sh BINARY: the matrix of examples/rdma_cm finds the bug that is
# planted there, by a fault in the connection manager, and replays it.
set -euo pipefail

# shellcheck source=faults/testing/binary_steps.sh
source faults/testing/binary_steps.sh

holds() { grep -qE -- "$2" "$1" || { echo "FAILED: no '$2' in $1" && cat "$1" && exit 1; }; }

echo "With no fault, the bug does not show."
expect 0 'Recovered' "$binary" --replay=Greeter.DeliversOrFailsAndLeaksNothing

echo "The search finds it, and has tried the calls and events of librdmacm."
expect 1 'leak: server/cm_id2, .* was never destroyed' "$binary"
holds outputs/Greeter.*.strict.html 'rdma_accept host=server'
holds outputs/Greeter.*.strict.html 'cm_event host=server type=ESTABLISHED'

echo "It is one failure, whose plan is one rule that brings the leak back."
plans=(outputs/*.plan)
[[ ${#plans[@]} == 1 && $(grep -v '^#' "${plans[0]}" | grep -c -- '->') == 1 ]]
expect 1 'leak: server/cm_id2' \
  "$binary" --replay=Greeter.DeliversOrFailsAndLeaksNothing --plan="${plans[0]}"
holds log 'in greeter_receive'
