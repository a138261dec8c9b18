# shellcheck shell=bash
# Sourced by a test whose argument is a binary that holds matrices. Sets `binary`,
# enters a scratch folder, and hides Bazel's settings for that test from the binary.

# shellcheck disable=SC2034  # For whoever sources this.
binary=$PWD/$1
cd "$TEST_TMPDIR" || exit
unset TEST_TARGET XML_OUTPUT_FILE TESTBRIDGE_TEST_ONLY TEST_PREMATURE_EXIT_FILE
export TEST_UNDECLARED_OUTPUTS_DIR=$PWD/outputs

# expect STATUS PATTERN COMMAND...: leaves the output in the file `log`.
expect() {
  local status=0
  "${@:3}" >log 2>&1 || status=$?
  if [[ $status != "$1" ]] || ! grep -q -- "$2" log; then
    echo "FAILED: wanted status $1 and '$2', got $status, from: ${*:3}"
    cat log
    exit 1
  fi
}
