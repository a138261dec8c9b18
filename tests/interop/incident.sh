#!/usr/bin/env bash
# Records a teardown bug on Soft-RoCE, and takes it to a shrunk plan and a test.
set -euo pipefail

tools/bazel build //tools:faultline //examples/incident:{dialer,dialer_faults,dialer_faults_with_bug}
faultline=$(readlink -f bazel-bin/tools/faultline)
example=$(readlink -f bazel-bin/examples/incident)
softroce_vm=$PWD/tools/interop/softroce-vm
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
ulimit -c 0

fail() {
  echo "incident: $*" >&2
  exit 1
}

# step STATUS TEXT COMMAND...: COMMAND must exit with STATUS and print TEXT.
step() {
  local wanted=$1 text=$2 status=0
  shift 2
  echo "\$ ${*##*/}"
  "$@" >out 2>err || status=$?
  cat out err
  ((status == wanted)) || fail "exit status $status, not $wanted"
  cat out err | grep -F -- "$text" >/dev/null || fail "expected: $text"
}

# With ARP on, the guest's kernel gives up on an address that nobody has. No
# fault is injected.
"$softroce_vm" bash -c "ip link set dummy0 arp on
  '$example/dialer' /tmp/crash.trace 192.0.2.1 192.0.2.77 192.0.2.78
  cat /tmp/crash.trace" >crash.trace

step 0 'modify_qp(qp2, RTR) got ETIMEDOUT' "$faultline" report crash.trace
step 0 'destroy_cq(cq1) got EBUSY at call 16 because qp2' "$faultline" replay crash.trace
step 0 'expect destroy_cq host=host0 cq=1 -> EBUSY' "$faultline" from-trace crash.trace
cp out crash.plan

dialer=("$example/dialer" /dev/null 10.0.0.1 10.0.0.1 10.0.0.1)
step 0 'reached 3 of 3' "$faultline" run -- "${dialer[@]}"
step 134 'destroy_cq: Device or resource busy' "$faultline" run --plan=crash.plan --expect -- "${dialer[@]}"
step 0 'ETIMEDOUT' "$faultline" shrink --plan=crash.plan -- "${dialer[@]}"
cp out small.plan
(($(grep -c '^modify_qp' small.plan) == 1)) || fail "two causes should shrink to one"

regression=(--regression="$work/small.plan" --gtest_filter='*small*')
step 1 'faultline: crash' "$example/dialer_faults_with_bug" "${regression[@]}"
step 0 'PASSED  ] 1 test' "$example/dialer_faults" "${regression[@]}"
