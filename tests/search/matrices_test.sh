#!/usr/bin/env bash
# A matrix says what a sweep says. The first argument is its binary.
set -uo pipefail
# shellcheck source=tests/search/checks.sh
source tests/search/checks.sh

echo "Two crashes are two reports, with their lines."
gives 1 --gtest_filter=Bugs.TwoCrashes
reports crash 2
follows 'crashed at:' "$(at matrices.cc no-pd)"
follows 'crashed at:' "$(at matrices.cc no-cq)"
lacks 'in faultline::'

echo "They can be known, or out of scope."
gives 0 --gtest_filter=Bugs.TwoCrashes --verbs=alloc_pd --write-known="$work/known"
holds "$work/known" 'lambda.* lines=\+3(,|$)'
gives 1 --gtest_filter=Bugs.TwoCrashes --known="$work/known"
reports crash 1
says "$(at matrices.cc no-cq)"

echo "The search fails one NIC of two."
gives 1 --gtest_filter=Bugs.NicsFailTogether
says 'only one is down'
says 'dev=sim1 -> port_down'

echo "It kills a process and starts it again."
gives 1 --gtest_filter=Bugs.StartsOnce
says 'it was started again'
says '-> restart'

echo "A task for a crashed host waits for its restart, and is not lost in silence."
gives 0 --replay=Hosts.TaskForACrashedHost --fault='at 1500ms host=b -> restart'
says '^b runs again$'
gives 1 --replay=Hosts.TaskForACrashedHost
says 'crashed'

echo "A verb from another thread is named as that."
gives 1 --replay=Bugs.VerbFromAnotherThread
says 'a thread that is no task'
lacks 'leak'

echo "Stripping merges no bugs."
strip -o "$work/stripped" "$faultline"
faultline=$work/stripped
gives 1 --gtest_filter=Bugs.TwoCrashes
reports crash 2

finish
