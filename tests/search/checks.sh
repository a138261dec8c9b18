# shellcheck shell=bash
# Sourced by the tests of this folder, whose first argument is the tool.

# shellcheck source=tests/runner/checks.sh
source tests/runner/checks.sh
here=tests/search

# at FILE NAME: the place of the line with that comment, as a pattern.
at() { echo "$1:$(grep -n "// @$2\$" "$here/$1" | cut -d: -f1)\$"; }

# reports KIND N: the last run printed so many, and none of another kind.
reports() {
  local all those
  all=$(grep -c '^faultline: ' "$work/out")
  those=$(grep -c "^faultline: $1:" "$work/out")
  ((all == $2 && those == $2)) || fail "$last: not $2 of $1 in: $(cat "$work/out")"
}

# follows FIRST SECOND: a line like FIRST is followed by one like SECOND.
follows() {
  grep -A1 -E -- "$1" "$work/out" | grep -qE -- "$2" ||
    fail "$last: no '$2' after '$1' in: $(cat "$work/out")"
}

holds() { grep -qE -- "$2" "$1" || fail "$last: no '$2' in $1: $(cat "$1")"; }

# sweep STATUS ARGUMENT...: only single faults, to be quick.
sweep() { gives "$1" sweep --seeds=0 --jobs=2 "${@:2}"; }
