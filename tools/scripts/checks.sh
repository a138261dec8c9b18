# shellcheck shell=bash

# run_checks TITLE NAME...: calls each function check_NAME in a subshell under -e,
# and goes on after one that fails. The caller must not have -e itself.
run_checks() {
  local title=$1 name status failed=0
  shift
  for name; do
    if [[ $(type -t "check_$name") != function ]]; then
      echo "$title: '$name' is none of: $(compgen -A function check_ | cut -d_ -f2- | paste -sd ' ')" >&2
      return 2
    fi
  done
  for name; do
    echo "== [${SECONDS}s] $title: $name"
    # Not in an `if`, where bash would ignore -e.
    (
      set -e
      "check_$name"
    )
    status=$?
    if ((status != 0)); then
      echo "== FAILED: $name"
      failed=$((failed + 1))
    fi
  done
  echo "$title: $(($# - failed)) passed, $failed failed"
  ((failed == 0))
}
