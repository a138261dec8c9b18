#!/usr/bin/env bash
# deterministic_test.sh FAULTLINE CALLS PROGRAM PART...: `--deterministic`, end to
# end. Each part is a function below.
# shellcheck disable=SC2016 # The inner shells expand these.
set -uo pipefail

# shellcheck source=tests/runner/checks.sh
source tests/runner/checks.sh
export calls=$2 program=$3

if [[ $(uname -m) != x86_64 ]] || ! unshare --user --map-root-user --pid --net --fork --mount-proc true; then
  echo "SKIPPED: this machine cannot make a deterministic run"
  exit 0
fi

# repeats ARGUMENT...: three runs side by side succeed, and print and trace the same.
repeats() {
  local run
  for run in 1 2; do
    timeout -s KILL 60 "$faultline" run --deterministic --trace="$work/trace$run" "$@" >"$work/out$run" 2>&1 &
  done
  gives 0 run --deterministic --trace="$work/trace0" "$@"
  wait
  for run in 1 2; do
    diff "$work/out" "$work/out$run" || fail "$*: the output differs"
    diff "$work/trace0" "$work/trace$run" || fail "$*: the trace differs"
  done
}

each_scene_is_right_and_repeats() {
  for scene in clocks chance timeouts timers signals own_handler order locks cancel \
    programs main_ends_first streams refusals; do
    repeats -- "$calls" "$scene"
    lacks 'may not repeat'
  done
  gives 0 run --deterministic -- "$calls" file_lock
  says 'may not repeat: calls is blocked in flock'
  repeats -- bash -c 'for i in 1 2 3; do (sleep $((RANDOM % 9)); echo $i $BASHPID) & done | cat; date +%s%N'
  repeats -- "$program" threads
  repeats -- cat /proc/net/route /proc/net/if_inet6
  gives 7 run --deterministic -- sh -c 'read -r line; echo "got $line"; exit 7' < <(sleep 0.2 && echo hello)
  says 'got hello'
  gives 2 run --deterministic -- no-such-program
  says 'cannot run no-such-program'
}

spins_are_cut_off_and_computations_are_not() {
  for scene in spins busy_calls; do
    repeats -- "$calls" "$scene"
    lacks 'may not repeat'
  done
  gives 0 run --deterministic -- "$calls" computation slow
  # Some thread has the turn when time is up. Only one that has kept it is blamed.
  gives 1 run --deterministic --timeout=3s -- sha256sum /dev/zero
  lacks 'keeps the others'
  gives 1 run --deterministic --timeout=3s -- factor "$(printf '1%.0s' {1..71})"
  says 'factor computes or spins'
}

# With --stop-at, every call is trapped.
leases_change_nothing() {
  gives 0 run --deterministic -- "$calls" ticks
  says 'turns at'
  mv "$work/out" "$work/leased"
  gives 0 run --deterministic --stop-at=1000000000 -- "$calls" ticks
  grep -v '^faultline' "$work/out" | diff "$work/leased" - || fail 'a lease changed the run'
}

a_seed_or_a_pause_gives_another_order() {
  local flags
  for flags in --seed=0 --seed=1 --seed=2 '--fault=before thread=2 call=sleep nth=1 -> pause 1s'; do
    repeats "$flags" -- "$calls" order
    cat "$work/out" >>"$work/orders"
  done
  says '^[bcd]{60}a{20}$'
  (($(sort -u "$work/orders" | wc -l) == 4)) || fail "orders: $(cat "$work/orders")"
  gives 0 run --fault='after thread=1 call=IBV_get_device_list -> pause 1s' -- "$calls" order
  for flags in 'thread=2 call=get_device_list' 'thread=1 call=post_send'; do
    gives 1 run --fault="after $flags -> pause 1s" -- "$calls" order
    says 'never fired'
  done
}

findings_name_threads() {
  gives 1 run --deterministic -- "$calls" deadlock
  says 'hang: nothing can make progress'
  says 'thread 2 of calls .* waits for a sleep'
  says 'thread 3 of calls .* waits for a lock'
  gives 134 run --deterministic -- "$calls" crash
  says 'in thread 2 of calls'
  gives 1 run --deterministic --timeout=300ms -- sh -c 'while :; do : | :; done'
  says 'time limit'
}

# meets PATTERN RULE...: what a client meets, whether or not its socket blocks.
meets() {
  local scene
  for scene in exchange nonblocking_exchange; do
    gives 0 run --deterministic --plan=<(printf '%s\n' "${@:2}") -- "$calls" "$scene"
    says "$1"
  done
}

faults_reach_tcp() {
  meets 'reply: came at 2'
  meets 'connect: Connection refused' 'bootstrap kind=connect -> refuse'
  meets 'connect: Success at 4' 'bootstrap kind=connect -> delay 3s'
  meets 'reply: came at 5' 'bootstrap host=client kind=request -> delay 3s'
  says 'send: done at 2'
  meets 'reply: end at 2' 'bootstrap kind=request -> cut'
  meets 'reply: Connection reset' 'bootstrap kind=reply -> refuse'
  meets 'reply: silence' 'at 1500ms host=server -> crash'
  meets 'reply: came at 5' 'at 1500ms host=server -> partition client' 'at 5s host=server -> heal client'
  meets 'connect: Success at 5' 'at 500ms host=server -> partition client' 'at 5s host=server -> heal client'
}

a_run_waits_for_a_debugger() {
  "$faultline" run --stop-at=finding -- "$calls" crash 2>"$work/out" </dev/null &
  eventually grep -q 'kill -CONT' "$work/out"
  says 'stopped at the crash'
  local pid
  pid=$(sed -n 's/.*gdb -p \([0-9]*\) .*see its thread 2.*/\1/p' "$work/out")
  [[ $(<"/proc/$pid/comm") == calls ]] || fail "no process to attach to: $(cat "$work/out")"
  if command -v gdb >/dev/null; then
    timeout 60 gdb -nx -batch -p "$pid" -ex 'thread apply all bt' >"$work/stacks" 2>&1
    grep -q 'in .*abort' "$work/stacks" || fail "gdb: $(cat "$work/stacks")"
  fi
  kill -CONT $!
  wait $!
  (($? == 134)) || fail "it did not go on to its crash: $(cat "$work/out")"
}

a_sweep_finds_a_race_and_its_plan_replays() {
  local scene
  for scene in lost_signal lock_order; do
    gives 0 run --deterministic -- "$calls" "$scene"
    gives 1 sweep --seeds=0 --out="$work/$scene" -- "$calls" "$scene"
    says '# Thread . of host0 pauses'
    says 'replayed 4 times of 4'
    gives 1 run --plan="$(echo "$work/$scene"/*hang*.plan)" -- "$calls" "$scene"
    says 'hang: nothing can make progress'
  done
  gives 0 shrink --seed="$(first_seed_that_hangs)" -- "$calls" lost_signal
  says '^(before|after) .* -> pause'
  lacks '^seed'
}

first_seed_that_hangs() {
  local seed
  for seed in {1..1000}; do
    "$faultline" run --deterministic --seed="$seed" -- "$calls" lost_signal 2>/dev/null || break
  done
  echo "$seed"
}

a_sweep_says_when_it_uses_real_time() {
  local sweep=(sweep --max-cells=4)
  gives 0 "${sweep[@]}" -- "$program" patient
  lacks 'using real time'
  # The kernel's own random numbers name the host.
  gives 0 "${sweep[@]}" -- sh -c 'FAULTLINE_HOST=$(cat /proc/sys/kernel/random/uuid) "$program" devices'
  says 'using real time.*differ at line'
  says 'The likely source'
  gives 0 "${sweep[@]}" -- sh -c 'test $$ != 2 && "$program" devices'
  says 'using real time.*passes in real time'
  gives 0 "${sweep[@]}" -- sh -c 'test $$ != 2 || kill -SEGV $$; "$program" devices'
  says 'using real time.*died from SIGSEGV'

  local forbid=(unshare --user --map-root-user sh -c 'echo 0 >/proc/sys/user/max_pid_namespaces; exec "$@"' -)
  "${forbid[@]}" "$faultline" "${sweep[@]}" -- "$program" devices >"$work/out" 2>&1 || fail "forbidden: $(cat "$work/out")"
  says 'using real time.*namespaces'
  "${forbid[@]}" "$faultline" "${sweep[@]}" --deterministic -- "$program" devices >"$work/out" 2>&1
  (($? == 2)) || fail "--deterministic fell back: $(cat "$work/out")"
}

for part in "${@:4}"; do
  declare -F "$part" >/dev/null || fail "no part is called $part"
  echo "[${SECONDS}s] $part"
  "$part"
done
finish
