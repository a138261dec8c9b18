#!/usr/bin/env bash
# Debian's and conda-forge's RDMA programs under `faultline run`, not as root; --hardware on Soft-RoCE.
#
# stock-programs.sh [GROUP]... runs only some of: tools, perftest, fabric, ucx,
# pyverbs, mpi, faults, round_trip, deterministic, conda, no_nic, hardware. The servers bind every address,
# so they run in a network namespace of this script's own.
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

# says NAME PATTERN COMMAND...: the command's output matches, whatever its status.
says() {
  timeout -k 5 60 "${@:3}" >"$log.said" 2>&1
  # shellcheck disable=SC2016 # The inner shell expands these.
  check "$1" sh -c 'cat "$1"; grep -qE "$0" "$1"' "$2" "$log.said"
}

# exports MARK LIBRARY: its symbols, with @ for all and @@ for the default versions.
exports() { nm -D --defined-only "$2" | grep -o "[^ ]*$1.*" | sed 's/@@/@/' | sort; }

# has_symbols_of FOLDER: the drop-in has each default symbol of the libraries there.
has_symbols_of() {
  for library in verbs:ibverbs cm:rdmacm; do
    exports @ "dropin/libfaultline_${library%:*}.so" >"$log.ours"
    exports @@ "$1/lib${library#*:}.so.1" >"$log.real"
    check "lib${library#*:} in $1 has symbols" test -s "$log.real"
    check 'and the drop-in has them all' diff /dev/null <(comm -23 "$log.real" "$log.ours")
  done
}

group_tools() {
  has_symbols_of "/usr/lib/$(uname -m)-linux-gnu"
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
  says "a refused RTR $*" 'Failed to modify QP to RTR' \
    ./faultline run "$@" --fault='modify_qp to=RTR nth=1 -> EINVAL' -- ./pair 'ibv_rc_pingpong -g 1'
}

group_faults() { says_rtr_failed; }

# round_trip SERVER [CLIENT]
round_trip() {
  limit=900 check "from-log: $1" ./round_trip.py stdbuf -oL ./pair "$1" "${2:-$1 127.0.0.1}"
  tail -n 1 "$log"
}

group_round_trip() {
  for kind in rc uc ud; do round_trip "ibv_${kind}_pingpong -g 1 -n 5 -s 1024 -r 8"; done
  round_trip 'ibv_srq_pingpong -g 1 -n 5 -s 1024 -r 8 -q 2'
  round_trip 'rping -s -C 2' 'rping -c -a 127.0.0.1 -C 2'
  round_trip 'ucmatose -C 2' 'ucmatose -C 2 -s 127.0.0.1'
  round_trip 'udaddy -C 2' 'udaddy -C 2 -s 127.0.0.1'
  round_trip rdma_server 'rdma_client -s 127.0.0.1'
  round_trip 'ib_write_bw -F -n 5 -x 1'
  round_trip 'ib_read_bw -F -n 5 -R'
  FI_LOG_LEVEL=warn FI_PROVIDER=verbs round_trip 'fi_pingpong -p verbs -e msg -I 2 -S 4096'
  UCX_TLS=rc_verbs,ud_verbs round_trip 'ucx_perftest -t tag_lat -n 5 -w 1'
  round_trip './server 127.0.0.1:7471' './client 127.0.0.1:7471'
}

# repeats NAME COMMAND...: twenty deterministic runs, four at a time so that they
# load each other, all succeed and give one trace.
repeats() {
  rm -f "$HOME"/trace.*
  # shellcheck disable=SC2016 # The inner shell expands these.
  limit=900 check "20 identical traces: $1" bash -c 'seq 20 |
    xargs -P 4 -I RUN sh -c '\''mkdir -p "$HOME/RUN" && TMPDIR=$HOME/RUN exec "$@"'\'' - \
      ./faultline run --deterministic --trace="$HOME/trace.RUN" -- "$@" &&
    grep -q "\"verb\"" "$HOME/trace.1" && cksum "$HOME"/trace.* &&
    (($(cksum "$HOME"/trace.* | cut -d" " -f1 | sort -u | wc -l) == 1))' - "${@:2}"
}

pair_repeats() { repeats "$1" ./pair "$1" "${2:-$1 $address}"; }

group_deterministic() {
  for kind in rc uc ud srq; do pair_repeats "ibv_${kind}_pingpong -g 1 -n 100 -s 1024"; done
  pair_repeats 'ibv_rc_pingpong -g 1 -n 100 -e'
  pair_repeats 'rping -s -C 10 -V' "rping -c -a $address -C 10 -V"
  pair_repeats 'ib_write_bw -n 200 -x 1'
  pair_repeats 'ib_write_lat -n 100 -x 1'
  pair_repeats 'ib_send_bw -n 200 -R'
  pair_repeats 'fi_pingpong -p verbs -e msg -I 20 -S 4096 -c'
  UCX_TLS=rc_verbs,ud_verbs pair_repeats 'ucx_perftest -t tag_lat -n 100 -w 10'
  pair_repeats './server 127.0.0.1:7471' './client 127.0.0.1:7471'
  repeats 'a threaded Python program' /usr/bin/python3 threads.py
  repeats 'multinode under mpirun' mpirun --oversubscribe --mca plm isolated -n 4 ./multinode
  says "rping's use after destroy" 'use-after-destroy: rdma_get_cm_event' \
    ./faultline run --plan=rping.plan -- ./pair 'rping -s -C 2' 'rping -c -a 127.0.0.1 -C 2'
}

# Each of these has a DT_RPATH to rdma-core's newest libraries.
group_conda() {
  has_symbols_of conda/lib
  check 'conda: ibv_devinfo -v' ./faultline run --leaks -- conda/bin/ibv_devinfo -v
  for flags in -c -e '-N -t'; do pair "conda/bin/ibv_rc_pingpong -g 1 -n 100 $flags"; done
  pair "conda/bin/rping -s -a $address -C 10 -V" "conda/bin/rping -c -a $address -C 10 -V"
  pair "conda/bin/rping -s -a $address -C 10 -V" "rping -c -a $address -C 10 -V"
  for test in tag_lat tag_bw; do
    UCX_TLS=rc_verbs,ud_verbs pair "conda/bin/ucx_perftest -t $test -n 100 -w 10"
  done
  # UCX's default fence reads with an rkey that only an mlx5 device has.
  UCX_FENCE_MODE=ep_based UCX_TLS=rc_verbs,ud_verbs pair 'conda/bin/ucx_perftest -t ucp_put_bw -n 100 -w 10'
  local newest=(env "LD_PRELOAD=$PWD/conda/lib/libfabric.so.1")
  says 'fi_info over the newest libfabric' 'libfabric: 2' "${newest[@]}" libfabric/bin/fi_info --version
  for endpoint in msg rdm; do
    server="libfabric/bin/fi_pingpong -p verbs -e $endpoint -I 20 -S 4096 -c"
    pair "$server"
    check 'and over the newest libfabric' "${newest[@]}" ./faultline run -- ./pair "$server" "$server $address"
  done
  # Here the newest providers bind to the drop-in itself, and not to their own libibverbs.
  mkdir "$HOME/providers" && cp conda/lib/lib{mlx5,efa}.so.1 "$HOME/providers"
  LD_LIBRARY_PATH=$HOME/providers pair 'ib_write_bw -F -n 200 -x 1'
  LD_LIBRARY_PATH=$HOME/providers says 'doctor names a provider of another release' \
    'mismatch: libmlx5.so.1 is from another' ./faultline doctor --dev=none
}

# With no NIC, --hardware can show only that programs load and that its layers are in their way.
group_no_nic() {
  local run=(./faultline run --hardware --fault='get_device_list -> EPERM' --)
  for program in ibv_devinfo conda/bin/ibv_devinfo; do
    says "--hardware $program" 'Operation not permitted' "${run[@]}" "$program"
  done
  for program in 'ib_write_bw -d none' 'conda/bin/ucx_info -d'; do
    # shellcheck disable=SC2086 # It is several words.
    timeout 60 "${run[@]::3}" --trace="$log.trace" "${run[@]:3}" $program >/dev/null 2>&1
    check "--hardware $program, with its providers" grep -q '"verb":"get_device_list".*EPERM' "$log.trace"
  done
}

in_guest() {
  says_rtr_failed --hardware
  for server in 'ibv_rc_pingpong -g 1 -n 100 -c -e' 'ibv_rc_pingpong -g 1 -n 100 -N' 'ib_write_bw -F -n 100 -x 1' \
    'conda/bin/ibv_rc_pingpong -g 1 -n 100 -N'; do
    check "--hardware $server" ./faultline run --hardware --trace="$log.trace" -- ./pair "$server" "$server $address"
    check 'its trace' grep -q '"kind":"completion"' "$log.trace"
  done
}

# Copies what the tests need where any user can read it.
stage() {
  tools/bazel build -c opt //tools:faultline //tools:multinode //examples/client_server:all || exit
  mkdir "$work/dropin"
  cp bazel-bin/tools/{faultline,multinode} bazel-bin/examples/client_server/{client,server} tests/interop/stock/* "$0" "$work"
  cp bazel-bin/tools/dropin/libfaultline_{cm,crashes,hardware,turns,verbs,view}.so "$work/dropin"
  stage_conda || exit
  chmod -R a+rX "$work"
}

stage_conda() (
  source tools/scripts/setup.sh
  need_current_libraries
  need_libfabric_programs
  copy_with_libraries "$current" "$work/conda" bin/{ibv_devinfo,ibv_rc_pingpong,rping,ucx_info,ucx_perftest} \
    lib/libfabric.so.1 lib/ucx/libuct_{ib,ib_mlx5,rdmacm}.so.0 &&
    copy_with_libraries "$cache/libfabric" "$work/libfabric" bin/fi_{info,pingpong}
)

# copy_with_libraries PREFIX FOLDER FILE...
copy_with_libraries() {
  cd "$1" && mkdir "$2" && cp --parents "${@:3}" "$2" || return
  ldd "${@:3}" | awk -v from="$PWD/" 'index($3, from) == 1 && $1 !~ /^libuct_/ { print "lib/" $1 }' | sort -u |
    xargs cp --parents -t "$2"
}

# Root only over the new namespaces, and only to set up an interface, which
# libfabric needs: it skips loopback.
in_namespace() {
  # shellcheck disable=SC2031 # The subshell above has a PATH of its own.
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
    (($# > 0)) || set -- tools perftest fabric ucx pyverbs mpi faults round_trip deterministic conda no_nic hardware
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
