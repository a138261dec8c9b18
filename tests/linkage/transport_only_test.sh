#!/usr/bin/env bash
# SERVICE OTHER: a service that links only //transport has no simulator, faults,
# GoogleTest or link-time libibverbs in it. OTHER has them, to show that they
# would be seen.
set -euo pipefail

strangers() {
  {
    nm --demangle "$1"
    readelf --dynamic "$1"
  } | grep -oE 'faultline::(sim|faults)::|testing::|libgtest|libibverbs| U _?ibv_' | sort -u || true
}

[[ $(strangers "$2") == *faultline::sim::* ]]
found=$(strangers "$1")
if [[ -n $found ]]; then
  echo "$1 holds: $found"
  exit 1
fi
