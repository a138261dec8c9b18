#!/usr/bin/env bash
# Correct programs are not blamed for what cannot happen.
set -uo pipefail
# shellcheck source=tests/search/checks.sh
source tests/search/checks.sh
correct=$here/correct

# These outlast the five seconds after which a stall is a hang, so they overlap.
declare -A waits
for call in recv select; do
  for seconds in 0 7; do
    timeout -s KILL 60 "$faultline" run -- $correct $call $seconds >"$work/$call.$seconds" 2>&1 </dev/null &
    waits[$call.$seconds]=$!
  done
done

echo "A datagram gets no status from a peer, and EINTR does not last."
sweep 0 --kinds=call-error,completion-error \
  --verbs=completion,query_gid,get_cq_event,destroy_comp_channel,close_device -- $correct datagram
says '^completion +[1-9]'
sweep 1 --all-faults --kinds=completion-error -- $correct datagram
says 'misbehaving driver'

echo "Only a process that catches a signal is interrupted."
sweep 0 --verbs=rdma_get_cm_event -- $here/buggy reads-once
sweep 1 --verbs=rdma_get_cm_event -- $here/buggy reads-once catches
says EINTR

echo "Closing a device frees it."
sweep 0 --leaks -- $correct close
sweep 0 -- $here/buggy trusts-close
sweep 1 --all-faults --kinds=call-error --verbs=close_device -- $here/buggy trusts-close
says 'misbehaving driver'

echo "The connection manager's timeout ends an accept, beside a thread that ticks."
sweep 0 --kinds=device --hosts=client --server="$correct first-peer server" -- $correct first-peer client
says '^device +[1-9]'

echo "The time limit is no proof while the virtual clock runs."
sweep 0 --timeout=2s --verbs=alloc_pd --max-cells=1 -- $correct slow 3

echo "In real time, a wait is a hang only if it has no limit."
for call in recv select; do
  last="$call in real time"
  wait "${waits[$call.7]}" || fail "a timed $call: $(cat "$work/$call.7")"
  wait "${waits[$call.0]}"
  holds "$work/$call.0" '^faultline: hang:'
  holds "$work/$call.0" "$(at correct.c $call)"
done

finish
