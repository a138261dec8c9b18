# shellcheck shell=bash
# Sourced by a test of the tool, whose path is its first argument. Makes the folder `work`.

faultline=$1
work=$(mktemp -d)
export TMPDIR=$work/tmp work
mkdir "$TMPDIR"
unset TEST_UNDECLARED_OUTPUTS_DIR
failures=0

fail() {
  echo "FAILED: $*"
  failures=$((failures + 1))
}

# gives STATUS ARGUMENT...: runs faultline; `says` and `lacks` read its output.
gives() {
  local wanted=$1
  shift
  last=$*
  timeout -s KILL 60 "$faultline" "$@" >"$work/out" 2>&1
  local status=$?
  ((status == wanted)) || fail "$last: status $status, not $wanted: $(cat "$work/out")"
}
says() { grep -qE -- "$1" "$work/out" || fail "$last: no '$1' in: $(cat "$work/out")"; }
lacks() { ! grep -qE -- "$1" "$work/out" || fail "$last: '$1' in: $(cat "$work/out")"; }

eventually() {
  for _ in {1..1000}; do
    "$@" && return
    sleep 0.01
  done
  fail "never: $*"
}
is_empty() { [[ -z $(ls -A "$1") ]]; }
is_gone() { ! kill -0 "$1" 2>/dev/null; }

# The test's last command.
finish() {
  is_empty "$TMPDIR" || fail "left behind: $(ls "$TMPDIR")"
  rm -rf "$work"
  ((failures == 0))
}
