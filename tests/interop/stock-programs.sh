#!/usr/bin/env bash
# Debian's RDMA programs under `faultline run`, not as root; --hardware on Soft-RoCE.
#
# stock-programs.sh [GROUP]... runs only some of: tools, perftest, fabric, ucx,
# pyverbs, mpi, faults, hardware. The servers bind every address, so they run in
# a network namespace of this script's own.
set -uo pipefail

address=192.0.2.1
failures=0

# check NAME COMMAND...: shows the command's output only if it fails.
check() {
  local name=$1
  shift
  if timeout -k 5 "${limit:-120}" "$@" >"$log" 2>&1; then
    echo "ok    $name"
  else
    echo "FAIL  $name"
    tail -n 30 "$log"
    failures=$((failures + 1))
  fi
}

# pair SERVER [CLIENT]
pair() { check "$1" ./faultline run -- ./pair "$1" "${2:-$1 $address}"; }

# The default version of each symbol that a library defines.
exports() { nm -D --defined-only "$1" | grep -o '[^ ]*@@.*' | grep -v '^ibv_register_driver@' | sort; }

group_tools() {
  for library in verbs:ibverbs cm:rdmacm; do
    exports "dropin/libfaultline_${library%:*}.so" >"$log.ours"
    exports "/usr/lib/$(uname -m)-linux-gnu/lib${library#*:}.so.1" >"$log.real"
    check "the symbols of lib${library#*:}" diff "$log.real" "$log.ours"
  done
  check 'ibv_devinfo -v' ./faultline run --leaks -- ibv_devinfo -v
  for kind in rc uc ud srq; do
    pair "ibv_${kind}_pingpong -g 1 -n 100 -s 1024 -c"
    pair "ibv_${kind}_pingpong -g 1 -n 100 -s 1024 -e"
  done
  pair 'ibv_rc_pingpong -g 0 -n 100 -N -t'
  pair "rping -s -a $address -C 10 -V" "rping -c -a $address -C 10 -V"
  pair 'rping -s -q -C 10 -V' "rping -c -q -a $address -C 10 -V"
  pair ucmatose "ucmatose -s $address"
  pair udaddy "udaddy -s $address"
  pair rdma_server "rdma_client -s $address"
}

group_perftest() {
  for program in ib_{write,read,send,atomic}_{bw,lat}; do
    pair "$program -F -n 200 -x 1"
    pair "$program -F -n 200 -R"
  done
  check 'a server that listens a moment late' ./faultline run --fault='rdma_listen nth=2 -> delay 20ms' -- \
    ./pair 'ib_write_lat -F -n 200 -R' "ib_write_lat -F -n 200 -R $address"
}

group_fabric() {
  pair 'fi_pingpong -p verbs -e msg -I 20 -S 4096 -c'
  pair 'fi_pingpong -p verbs -e rdm -I 20 -S 4096 -c'
}

group_ucx() {
  for test in tag_lat tag_bw ucp_put_bw; do
    UCX_TLS=rc_verbs,ud_verbs pair "ucx_perftest -t $test -n 100 -w 10"
  done
}

group_pyverbs() {
  limit=900 check "rdma-core's Python tests" ./faultline run --device=rxe -- ./pyverbs "$address"
  tail -n 1 "$log"
}

group_mpi() {
  check 'multinode under mpirun' ./faultline run -- mpirun --oversubscribe --mca plm isolated -n 4 ./multinode
}

# says_rtr_failed FLAG...: ibv_rc_pingpong prints its own error for the fault.
says_rtr_failed() {
  timeout 60 ./faultline run "$@" --fault='modify_qp to=RTR nth=1 -> EINVAL' -- \
    ./pair 'ibv_rc_pingpong -g 1' >"$log.rtr" 2>&1
  check "a refused RTR $*" grep -q 'Failed to modify QP to RTR' "$log.rtr"
}

group_faults() { says_rtr_failed; }

in_guest() {
  says_rtr_failed --hardware
  for server in 'ibv_rc_pingpong -g 1 -n 100 -c -e' 'ibv_rc_pingpong -g 1 -n 100 -N' 'ib_write_bw -F -n 100 -x 1'; do
    check "--hardware $server" ./faultline run --hardware --trace="$log.trace" -- ./pair "$server" "$server $address"
    check 'its trace' grep -q '"kind":"completion"' "$log.trace"
  done
}

# Copies what the tests need where any user can read it.
stage() {
  tools/bazel build //tools:faultline //tools:multinode || exit
  mkdir "$work/dropin"
  cp bazel-bin/tools/{faultline,multinode} tests/interop/stock/* "$0" "$work"
  cp bazel-bin/tools/dropin/libfaultline_{cm,hardware,verbs,view}.so "$work/dropin"
  chmod -R a+rX "$work"
}

# Root only over the new namespaces, and only to set up an interface, which
# libfabric needs: it skips loopback.
in_namespace() {
  PATH=$PATH:/usr/sbin
  ip link set lo up && ip link add near type veth peer name far &&
    ip address add "$address/24" dev near && ip link set near up && ip link set far up &&
    exec unshare --map-user=1000 --map-group=1000 "$0" --groups "$@"
}

case ${1:-} in
  --in-namespace) in_namespace "${@:2}" ;;
  --groups | --in-guest)
    cd "$(dirname "$0")" || exit
    HOME=$(mktemp -d)
    log=$HOME/log
    trap 'rm -rf "$HOME"' EXIT
    if [[ $1 == --in-guest ]]; then in_guest; fi
    for group in "${@:2}"; do "group_$group" || failures=$((failures + 1)); done
    ((failures == 0))
    ;;
  *)
    (($# > 0)) || set -- tools perftest fabric ucx pyverbs mpi faults hardware
    work=$(mktemp -d /var/tmp/faultline-stock-XXXXXX)
    trap 'rm -rf "$work"' EXIT
    stage
    simulated=() as_user=()
    for group; do
      if [[ $group != hardware ]]; then
        simulated+=("$group")
      else
        tools/interop/softroce-vm "$work/stock-programs.sh" --in-guest || failures=1
      fi
    done
    ((EUID != 0)) || as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
    cd "$work" && "${as_user[@]}" unshare --map-root-user --net "$work/stock-programs.sh" --in-namespace "${simulated[@]}" &&
      ((failures == 0))
    ;;
esac
