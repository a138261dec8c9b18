#!/usr/bin/env bash
# check.sh FAULTLINE RACES quick|whole [NAME]...: holds `faultline` to the
# specimens, by default all of them. Run it from the top of the tree.
#
# plans/NAME.plan brings the race of NAME. Its `expect finding` line gives the
# kind; with none, the race makes the specimen give up.
#
#   quick  Each plan fails its specimen and not the twin, and without it the
#          specimen passes. Small sweeps find a race of one pause, and one of two.
#   whole  Also, the default sweep finds each race within a minute, the plan that
#          it writes replays 20 times of 20, and the twin passes its sweep.
set -uo pipefail

faultline=$1 races=$2 mode=$3
shift 3
names=("$@")
((${#names[@]} > 0)) || mapfile -t names < <("$races")
plans=tests/specimens/threaded/plans
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset TEST_UNDECLARED_OUTPUTS_DIR
readonly gave_up=3
failures=0

fail() {
  echo "FAILED: $name: $*"
  tail -n 60 "$work/out"
  failures=$((failures + 1))
  return 1
}

tool() { "$faultline" "$@" >"$work/out" 2>&1; }

kind_of() { sed -n 's/^expect finding kind=//p' "$plans/$name.plan"; }

# shows_race PLAN
shows_race() {
  local kind
  kind=$(kind_of)
  tool run --plan="$1" -- "$races" "$name"
  local status=$?
  if [[ -n $kind ]]; then
    ((status != 0)) && grep -q "^faultline: $kind:" "$work/out"
  else
    ((status == gave_up))
  fi
}

stored_plan_tells_the_twins_apart() {
  local plan=$plans/$name.plan
  tool run --deterministic --leaks -- "$races" "$name" || fail "it fails in the usual order"
  shows_race "$plan" || fail "$plan does not show the race"

  # The twin may lack a step that the plan names, and may give up after a fault.
  sed -E '/^(before|after) /s/$/ optional/' "$plan" >"$work/twin.plan"
  tool run --leaks --plan="$work/twin.plan" -- "$races" "$name" fixed
  local status=$? allowed=0
  grep -qE -- '-> E[A-Z]+$' "$plan" && allowed=$gave_up
  if ((status != allowed)) || grep -q '^faultline:' "$work/out"; then
    fail "the twin does not survive $plan (status $status)"
  fi
}

# sweep_finds_race REPLAYS [FLAG]...
sweep_finds_race() {
  local replays=$1 start=$SECONDS found='' plan i
  shift
  tool sweep --deterministic --out="$work/$name" "$@" -- "$races" "$name"
  local status=$? took=$((SECONDS - start))
  ((status == 1)) || fail "the sweep gave status $status, not 1" || return
  cp "$work/out" "$work/report"
  for plan in "$work/$name"/*.plan; do
    grep -qE -- '^(before|after) .* -> pause ' "$plan" && shows_race "$plan" && found=$plan
  done
  cp "$work/report" "$work/out"
  [[ -n $found ]] || fail "the sweep wrote no plan that pauses and shows the race" || return
  echo "$name: found by a sweep of ${took}s"
  [[ $mode == quick ]] || ((took <= 60)) || fail "the sweep took more than a minute"
  for ((i = 1; i <= replays; ++i)); do
    shows_race "$found" || fail "replay $i of $replays does not show the race" || return
  done
}

twin_passes_sweep() {
  tool sweep --deterministic --leaks --handled-exit=0,$gave_up -- "$races" "$name" fixed ||
    fail "the sweep blames the twin" || return
  grep -qE '^pause +([0-9]+) +\1 ' "$work/out" || fail "a pause alone makes the twin give up"
}

for name in "${names[@]}"; do
  stored_plan_tells_the_twins_apart
  if [[ $mode == whole ]]; then
    sweep_finds_race 20
    twin_passes_sweep
  elif [[ $name == lock-order ]]; then
    sweep_finds_race 3 --kinds=pause --max-cells=100 --seeds=0
  elif [[ $name == monitor-races-rebuild ]] && sweep_finds_race 3 --kinds=pause --seeds=150; then
    grep -qE '^pairs of pauses +150 +[0-9]+ +- +[1-9]' "$work/report" || fail "no pair of pauses shows the race"
  fi
done
echo "${#names[@]} specimens, $failures failures"
((${#names[@]} > 0 && failures == 0))
