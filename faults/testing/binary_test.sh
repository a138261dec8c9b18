#!/bin/bash
# Uses a test binary that holds matrices as Bazel and a person would.
set -euo pipefail

# shellcheck source=faults/testing/binary_steps.sh
source faults/testing/binary_steps.sh

cells_in() { sed -n 's/.*name="cells" value="\([0-9]*\)".*/\1/p' "$1"; }

echo "A bug is reported, with a command that replays it."
export SAMPLE_BUG=1
expect 1 'faultline: leak:' "$binary" --seeds=20
replay=$(sed -n '/^Replay:/{n;p;}' log)
expect 1 'faultline: leak:' bash -c "$replay"

echo "Its plan is a regression test for that matrix alone, until it is fixed."
plan=$(echo outputs/Sample.Pd.strict.leak-*.plan)
[[ -s outputs/Sample.Pd.strict.html ]]
regression=("$binary" --regression="$plan" --gtest_filter='*/plan/*')
expect 1 'FAILED.*Sample.Pd/plan/strict.leak' "${regression[@]}"
unset SAMPLE_BUG
expect 0 'PASSED.* 1 test' "${regression[@]}"
expect 0 'Recovered' bash -c "$replay"

echo "A long workload replays from its file, or from flags if that will move."
export SAMPLE_WORKLOAD_BUG=1
workloads=("$binary" --gtest_filter='Sample.Workload*' --seeds=20)
expect 1 '20 generated workloads' "${workloads[@]}"
replay=$(sed -n '/^Replay:/{n;p;}' log)
[[ $replay == *--plan=* ]]
expect 1 'actual: 40 vs 40' bash -c "$replay"
grep -q 'choices 1 1 1' outputs/Sample.Workload.strict.html
TEST_TARGET=//t expect 1 "^ *bazel run //t -- .*--fault='choices" "${workloads[@]}"
replay=$(sed -n 's|^ *bazel run //t --||p' log)
expect 1 'actual: 40 vs 40' bash -c "'$binary' $replay"
plan=$(echo outputs/Sample.Workload.strict.invariant-*.plan)
regression=("$binary" --regression="$plan" --gtest_filter='*/plan/*')
expect 1 'actual: 40 vs 40' "${regression[@]}"
unset SAMPLE_WORKLOAD_BUG
expect 0 'PASSED.* 1 test' "${regression[@]}"

echo "Bazel's filter picks one matrix on one profile, and the XML has its counts."
TESTBRIDGE_TEST_ONLY='Sample.Point/rxe' XML_OUTPUT_FILE=one.xml \
  expect 0 'PASSED.* 1 test' "$binary" --profiles=strict,rxe
[[ $(cells_in one.xml) == 2 ]]

echo "A matrix's own name selects it, or leaves it out, on every profile."
both=("$binary" "--profiles=strict,rxe")
expect 0 'PASSED.* 2 tests' "${both[@]}" --gtest_filter=Sample.Point
expect 0 'PASSED.* 2 tests' "${both[@]}" --gtest_filter='No.Such:*.Point'
expect 0 'PASSED.* 2 tests' "${both[@]}" --gtest_filter='Sample.P*-Sample.Pd'
expect 0 'PASSED.* 0 tests' "${both[@]}" --gtest_filter=Sample.P

echo "Shards share the cells of a matrix."
search=("$binary" --gtest_filter='Sample.Pd*' --depth=1 --seeds=10)
XML_OUTPUT_FILE=all.xml expect 0 PASSED "${search[@]}"
sum=0
for shard in 0 1 2; do
  GTEST_TOTAL_SHARDS=3 GTEST_SHARD_INDEX=$shard XML_OUTPUT_FILE=part.xml \
    expect 0 'PASSED.* 1 test' "${search[@]}"
  sum=$((sum + $(cells_in part.xml)))
done
[[ $sum == "$(cells_in all.xml)" ]]

echo "A verb from a thread that is no task is reported."
for through in table libibverbs; do
  SAMPLE_THREAD=$through expect 1 'crash: .*no task called a verb.*fault_sweep_test' "$binary" --gtest_filter=Sample.Thread
done

echo "Mistakes are refused."
expect 2 '--replay=Sample.Point' "$binary" --fault='reg_mr -> ENOMEM'
expect 2 'reg_mr' "$binary" --replay=Sample.Pd --fault='reg_mrr -> ENOMEM'
expect 1 'invariant' "$binary" --replay=Sample.Pd --fault='reg_mr -> ENOMEM'
expect 1 'nonesuch' "$binary" --profiles=nonesuch
expect 2 "did you mean '--seeds'" "$binary" --sedes=3
expect 2 "unknown flag '--my_flag'$" "$binary" --my_flag=3
for flag in --gtest_filter --gtest_fliter=x --gtest_repeat=abc; do
  expect 2 "GoogleTest does not take '$flag'" "$binary" "$flag" Sample.Pd
done
expect 2 'use --profiles=rxe' "$binary" --device=rxe
expect 0 '--soak=DURATION' "$binary" --help
