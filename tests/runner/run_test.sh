#!/usr/bin/env bash
# run_test.sh FAULTLINE PROGRAM MOCK_LIBIBVERBS LOADER DAEMON: run, sweep and shrink, end to end.
# shellcheck disable=SC2016 # The inner shells expand these.
set -uo pipefail

# shellcheck source=tests/runner/checks.sh
source tests/runner/checks.sh
export program=$2
mock_libibverbs=$PWD/$3
loader=$4
daemon=$5

streams_and_statuses_pass_through() {
  gives 7 run -- sh -c 'read -r line; echo "got $line"; exit 7' <<<hello
  says 'got hello'
  gives 2 run -- no-such-program
  says 'cannot run no-such-program'
  gives 5 run -- sh -c 'trap "exit 5" TERM; kill -TERM $(cut -d" " -f4 /proc/$PPID/stat); while :; do sleep 0.01; done'
}

programs_find_a_device() {
  gives 0 run --leaks -- "$program" devices
  says 'device sim0'
  gives 0 run -- sh -c 'test -c /dev/infiniband/uverbs0 && cat /sys/class/infiniband/sim0/ports/1/state'
  says ACTIVE
  gives 0 run --leaks -- "$program" threads
  gives 3 run -- env FAULTLINE_HOST=../up "$program" devices
  says 'FAULTLINE_HOST must be'
}

a_daemon_keeps_its_habits() {
  for scene in close main_exits main_joins_and_exits forks protects discards_shared; do
    gives 0 run -- "$daemon" "$scene"
  done
  for scene in discards maps_over; do
    gives 3 run -- "$daemon" "$scene"
    says dma-after-free
  done
  gives 0 run -- "$daemon" detaches
  says 'the daemon has sent'
  gives 0 run -- sh -c 'sleep 100 &'
  says 'killed sleep'
  (ulimit -n 20 && "$faultline" run -- true) >"$work/out" 2>&1
  says 'ulimit -Hn. is 20'
  gives 137 run -- "$daemon" use_closed
  says 'has closed descriptors that it did not open'
  # UBSan's own checks need spare descriptors.
  if ! grep -q __ubsan_handle "$daemon"; then
    gives 0 run -- "$daemon" few_descriptors
    says 'RLIMIT_NOFILE .ulimit -n. is 4'
  fi
  gives 0 run --device=mlx5 -- "$daemon" fields
  says 'a flush has byte_len 77'
}

from_log_tries_its_candidates() {
  gives 3 run --deterministic --fault='modify_qp host=server to=RTR -> ETIMEDOUT' -- "$program" quiet
  cp "$work/out" "$work/log"
  gives 0 from-log --try "$work/log" -- "$program" quiet
  says 'shows ([0-9]) of the log.s \1 failures'
  cp "$work/out" "$work/plan"
  gives 3 run --expect --plan="$work/plan" -- "$program" quiet
  says 'rdma_accept.*ETIMEDOUT'
  echo 'ibv_resize_cq failed: EIO' >"$work/log"
  gives 1 from-log --try "$work/log" -- "$program" quiet
  says 'no candidate'
}

calibrate_gives_back_the_profile() {
  gives 0 run --device=irdma --fault='set max_sge=5 send_slots=finished' -- "$faultline" calibrate --jobs=16
  says '^base irdma$'
  [[ $(sed -n '/unlike irdma/,/^$/p;/no setting expresses/,$p' "$work/out" | grep -v '^# ---' | xargs) == \
    'max_sge=5 send_slots=finished # None.' ]] || fail 'calibrate found something else'
  lacks 'sim0|10\.0\.0'
  gives 2 run -- "$faultline" calibrate --dev=mlx5_0
  says "no device 'mlx5_0', only sim0"
}

a_write_reaches_a_process_that_spins() {
  gives 0 run --leaks --trace="$work/trace" -- "$program" pair
  says 'the server has every byte'
  grep -q '"host":"client","kind":"call".*"verb":"post_send"' "$work/trace" || fail 'no post in the trace'
  gives 0 run -- "$program" undumpable
  says 'the server has every byte'
  gives 3 run --trace="$work/trace" -- "$program" reject
  says 'RDMA_CM_EVENT_REJECTED 28'
  gives 0 report "$work/trace"
  says 'RDMA_CM_EVENT_REJECTED with status 28'
  gives 0 run -- "$program" cm_reader
}

plans_reach_verbs_and_the_connection_manager() {
  gives 3 run --fault='modify_qp host=server to=RTR -> ETIMEDOUT' -- "$program" quiet
  says 'rdma_accept.*ETIMEDOUT'
  gives 3 run --fault='rdma_listen -> EADDRINUSE' -- "$program" quiet
  says 'rdma_listen.*EADDRINUSE'
  says 'RDMA_CM_EVENT_REJECTED 8'
  gives 3 run --fault='cm_event type=ROUTE_RESOLVED -> become ROUTE_ERROR' --fault='m: rdma_resolve_route -> pass' \
    --fault='at m host=server -> crash' -- "$program" quiet
  says RDMA_CM_EVENT_ROUTE_ERROR
  lacks 'faultline:'
  gives 0 run --fault='completion queue=send -> status=REM_ACCESS_ERR' -- "$program" quiet
  says 'write: remote access error'
  gives 3 run --fault='m: rdma_connect -> pass' --fault='reg_mr host=server after=m -> ENOMEM' -- "$program" quiet
  says 'mr != nullptr: ENOMEM'
  gives 1 run --fault='create_srq -> ENOMEM' -- "$program" devices
  says 'never fired'
  gives 0 run --fault='expect close_device -> EBUSY' -- "$program" devices
  gives 1 run --expect --fault='expect close_device -> EBUSY' -- "$program" devices
  gives 2 run --hardware --fault='packet nth=1 -> drop' -- true
}

hardware_passes_each_verb_once_to_the_real_library() {
  gives 0 run -- "$program" inline
  says 'receive 7: Work Request Flushed Error'
  beside "$work/real" "$mock_libibverbs"
  LD_LIBRARY_PATH=$work/real/own gives 0 run --hardware --fault='open_device -> pass' -- "$loader" libibverbs.so.1
  gives 0 run --hardware --trace="$work/trace" -- "$work/real/program" inline
  says 'receive 7: Work Request Flushed Error'
  for verb in query_device_ex query_port alloc_mw create_cq_ex create_qp_ex post_recv; do
    [[ $(grep -c "\"kind\":\"call\".*\"verb\":\"$verb\"" "$work/trace") == 1 ]] || fail "$verb is not once in the trace"
  done
}

# The machine's own library of this soname.
real() { ldd "$program" | awk -v name="$1" '$1 == name { print $3 }'; }

# beside FOLDER LIBIBVERBS: copies of the programs, whose own search paths lead to that library.
beside() {
  mkdir -p "$1/own"
  cp "$program" "$loader" "$1"
  ln -s "$2" "$1/own/libibverbs.so.1"
  ln -s "$(real librdmacm.so.1)" "$1/own"
}

every_version_is_served() {
  gives 0 run --leaks -- "$loader" libibverbs.so.1 versions
  # Each public function needs a stand-in, or a DT_RPATH would lead past the drop-in.
  gives 0 run -- sh -c 'cd "$FAULTLINE_RUN/lib" && nm -D --defined-only libibverbs.so.1 librdmacm.so.1 >"$work/all" &&
    nm -D --defined-only libfaultline_view.so >"$work/led"'
  local name names
  names=$(sed -nE '/PRIVATE|ibv_register_driver/d; s/.* (_?ibv_\w+|rdma_\w+)@@.*/\1/p' "$work/all")
  [[ $names == *ibv_reg_mr_ex*rdma_write_cm_event* ]] || fail "the drop-in has only: $names"
  for name in $names; do grep -qw "$name" "$work/led" || fail "view_verbs.cc lacks $name"; done
}

a_program_with_a_library_of_its_own_is_reached() {
  beside "$work/rpath" "$(real libibverbs.so.1)"
  gives 0 run -- ldd "$work/rpath/program"
  lacks 'faultline-[^/]*/lib/libibverbs'
  gives 0 run --leaks -- "$work/rpath/program" pair
  says 'the server has every byte'
  lacks 'faultline:'
  gives 0 run -- "$loader" "$(realpath "$(real libibverbs.so.1)")"
  says 'device sim0'
  gives 0 run -- env -u LD_LIBRARY_PATH "$program" inline

  beside "$work/mock" "$mock_libibverbs"
  gives 0 run --hardware --fault='get_device_list -> pass' -- "$work/mock/loader" "$work/mock/own/libibverbs.so.1"
  gives 3 run --hardware --fault='post_recv -> ENOMEM' -- "$work/mock/program" inline
  says 'ibv_post_recv.*ENOMEM'
  # A sanitizer's dlopen forgets its caller's DT_RUNPATH. Ours must not.
  ln -s "$(real librdmacm.so.1)" "$work/mock/own/libplugin.so"
  if "$work/mock/loader" libplugin.so open >/dev/null; then
    gives 0 run -- "$work/mock/loader" libplugin.so open
    gives 0 run --hardware --fault='open_device -> pass' -- "$work/mock/loader" libibverbs.so.1
  fi
}

run_says_what_it_did_not_reach() {
  gives 0 run -- true
  says 'no process reached the simulated NIC'
  gives 0 run -- sh -c '"$program" devices; env -i "$program" leak; env -i true'
  says "program was started without the run's FAULTLINE_RUN"
  lacks 'no process reached|true was started'
  printf '#!/bin/sh\n' >"$work/script"
  chmod +x "$work/script"
  gives 0 run -- env -i "$work/script"
  says 'script was started without'
  gives 0 run -- sh -c '"$program" devices; env -i "$work/script"; env -i /bin/sh -c :'
  says 'script was started without'
  says '/bin/sh was started without'
  beside "$work/unled" "$(real libibverbs.so.1)"
  gives 0 run -- sh -c '"$program" devices; env -u LD_PRELOAD "$work/unled/program" devices; :'
  says 'unled/program was started without'
  # With libraries from outside /usr, the program's DT_RPATH always has a libibverbs.
  if [[ $(realpath "$(real libibverbs.so.1)") == /usr/* ]]; then
    gives 0 run -- env -u LD_PRELOAD "$program" devices
    lacks 'faultline:'
  fi
  # A libstdc++ without the version that has std::string.
  LC_ALL=C sed 's/GLIBCXX_3\.4\.21/GLIBCXX_0.4.21/g' "$(real libstdc++.so.6)" >"$work/unled/own/libstdc++.so.6"
  if ldd "$work/unled/program" 2>&1 | grep -q '=> .*/own/libstdc++'; then
    gives 1 run -- "$work/unled/program" devices
    says 'own/libstdc\+\+.so.6, which lacks the GLIBCXX_3.4.21 that the drop-in needs; set LD_PRELOAD=/'
  fi
  LC_ALL=C sed 's/RDMACM_1\.0/RDMACM_9.0/' "$program" >"$work/future"
  chmod +x "$work/future"
  gives 1 run -- sh -c 'cd "$work" && ./future devices'
  says 'future needs RDMACM_9.0, which the drop-in does not have'
  if ldd /sbin/ldconfig 2>&1 | grep -q 'statically linked'; then
    gives 0 run -- /sbin/ldconfig --version
    says 'ldconfig is linked statically'
  fi
  cp /bin/true "$work/setuid"
  if chown nobody "$work/setuid" 2>/dev/null && chmod u+s "$work/setuid"; then
    gives 0 run -- "$work/setuid"
    says 'setuid is setuid or setgid'
  fi
}

doctor_names_a_newer_library() {
  mkdir "$work/newer"
  LC_ALL=C sed 's/RDMACM_1\.1/RDMACM_9.1/' "$(real librdmacm.so.1)" >"$work/newer/librdmacm.so.1"
  LD_LIBRARY_PATH=$work/newer gives 1 doctor --dev=none
  says 'mismatch: librdmacm.so.1 has RDMACM_9.1'
  gives 0 run -- "$faultline" doctor
  lacks mismatch
}

providers_habits_reach_a_process() {
  gives 0 run -- "$program" empty
  says 'dangling list: EFAULT'
  says 'stale list: remote access error'
  gives 0 run --device=mlx5 -- "$program" empty
  says 'dangling list: success'
  says 'stale list: success'
  gives 0 run --fault='set link_layer=infiniband pkey1=0x8001' -- cat /sys/class/infiniband/sim0/ports/1/pkeys/1
  says 0x8001
}

a_killed_process_is_a_dead_peer() {
  gives 0 run -- "$program" kill
  says 'write: transport retry counter exceeded'
}

bugs_are_findings() {
  gives 1 run --fault='alloc_pd -> ENOMEM' -- sh -c '"$program" careless; true'
  says 'faultline: crash: .*died from SIGABRT'
  says 'ibv_open_device'
  gives 1 run -- sh -c 'sh -c "kill -SEGV \$\$"; true'
  says 'faultline: crash: .*SIGSEGV'
  gives 0 run -- "$program" leak
  gives 1 run --leaks -- "$program" leak
  says 'faultline: leak: .*pd1'
  gives 1 run -- "$program" twice
  says 'faultline: use-after-destroy:'
  gives 1 run -- "$program" cm_misuse
  says 'use-after-destroy: rdma_ack_cm_event got the ADDR_RESOLVED event of client/cm_id1'
  says 'use-after-destroy: rdma_destroy_id got client/cm_id1, an id of client/cm_channel1'
  says 'use-after-destroy: rdma_destroy_qp got client/cm_id1 .*, which was destroyed by'
  gives 1 run -- "$program" unmap
  says 'faultline: dma-after-free:'
  gives 1 run --timeout=200ms --fault='dealloc_pd -> hang' -- "$program" careless
  says 'faultline: hang:'
  says 'hangs in .dealloc_pd'
}

nobody_joins_and_nothing_is_left() {
  "$faultline" run -- sh -c 'setsid sleep 100 & echo $! "$FAULTLINE_RUN" >"$work/new"; mv "$work/new" "$work/inside"; wait' &
  local runner=$! sleeper directory
  eventually test -e "$work/inside"
  read -r sleeper directory <"$work/inside"
  last='a process outside the run'
  FAULTLINE_RUN=$directory LD_LIBRARY_PATH=$directory/lib "$loader" libibverbs.so.1 >"$work/out" 2>&1
  says 'may join'
  kill -KILL "$runner"
  wait "$runner" 2>/dev/null
  eventually is_gone "$sleeper"
  eventually is_empty "$TMPDIR"
}

a_sweep_finds_each_bug_once() {
  # Were hangs found only by this time limit, `gives` would run out first.
  gives 1 sweep --real-time --jobs=1 --timeout=100s --out="$work/plans" -- "$program" careless
  says 'faultline: crash:'
  says 'nothing can make progress'
  says 'polls an empty CQ'
  says 'replayed 10 times of 10'
  local plans=("$work"/plans/*.plan)
  ((${#plans[@]} == 2)) || fail "plans: ${plans[*]}"
  gives 0 sweep --real-time --jobs=2 -- "$program" patient
  gives 1 sweep --jobs=1 --seeds=0 --handled-exit=0 -- "$program" devices
  says 'exited with status 3'

  printf '%s\n' 'open_device -> delay 1ms' 'alloc_pd -> ENOMEM' 'destroy_cq -> EBUSY' >"$work/big.plan"
  gives 0 shrink --plan="$work/big.plan" -- "$program" careless
  says '^alloc_pd.*-> ENOMEM'
  lacks '^(open_device|destroy_cq)'
}

streams_and_statuses_pass_through
programs_find_a_device
a_daemon_keeps_its_habits
from_log_tries_its_candidates
calibrate_gives_back_the_profile
a_write_reaches_a_process_that_spins
plans_reach_verbs_and_the_connection_manager
hardware_passes_each_verb_once_to_the_real_library
every_version_is_served
a_program_with_a_library_of_its_own_is_reached
run_says_what_it_did_not_reach
doctor_names_a_newer_library
providers_habits_reach_a_process
a_killed_process_is_a_dead_peer
bugs_are_findings
nobody_joins_and_nothing_is_left
a_sweep_finds_each_bug_once
finish
