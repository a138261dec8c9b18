#!/usr/bin/env bash
# What a CI job needs: known findings, scope, a budget, shards and results.
set -uo pipefail
# shellcheck source=tests/search/checks.sh
source tests/search/checks.sh
buggy=$here/buggy
known=$work/known
two=("--verbs=alloc_pd,reg_mr" --max-cells=4)
four=("--verbs=alloc_pd,reg_mr,create_comp_channel,create_cq" --max-cells=8)
cells() { awk '$1 == "total" { print $2 }' "$work/out"; }

echo "Known findings neither fail the run nor hide others."
sweep 0 --write-known="$known" "${two[@]}" -- $buggy crashes
(($(grep -c '^crash SIGSEGV in crashes < ' "$known") == 2)) || fail "it wrote: $(cat "$known")"
sweep 0 --known="$known" "${two[@]}" -- $buggy crashes
lacks '^faultline: '
sweep 1 --known="$known" "${four[@]}" -- $buggy crashes
reports crash 2
lacks SIGSEGV.\$

echo "They outlast a move of the code, and an editor's habits."
{ echo '// A new line.' && cat $here/buggy.c; } >"$work/buggy.c"
cc -g -I. -o "$work/moved" "$work/buggy.c" -lrdmacm -libverbs
{ printf '\xef\xbb\xbf' && sed 's/^crash/  &/; /^[^#]/s/$/  # Ticket 12./; s/$/\r/' "$known"; } >"$work/edited"
sweep 0 --known="$work/edited" "${two[@]}" -- "$work/moved" crashes

echo "Writing again keeps the comments. An entry that no longer occurs is named."
echo '# Ours.' >>"$known"
sweep 0 --write-known="$known" "${four[@]}" -- $buggy crashes
holds "$known" '^# Ours\.$'
(($(grep -c '^crash' "$known") == 4)) || fail "it wrote: $(cat "$known")"
sweep 0 --known="$known" -- $here/correct close
says "$known:[0-9]+: no longer occurs: crash SIGABRT in die"

echo "One that needs no fault does not stop the search."
sweep 0 --write-known="$work/always" --verbs=open_device --max-cells=1 -- $buggy always
sweep 1 --known="$work/always" --verbs=create_cq -- $buggy always
reports crash 1

echo "A known leak excuses no other way to leak the same object."
leaky=(--leaks "--verbs=create_cq,reg_mr" --max-cells=4 -- "$buggy" leaks-after)
sweep 0 --write-known="$work/leaks" "${leaky[@]}" cq
sweep 0 --known="$work/leaks" "${leaky[@]}" cq
sweep 1 --known="$work/leaks" "${leaky[@]}" cq,mr
follows 'got its fault at' "$(at buggy.c mr-failed)"
sweep 1 --known="$work/leaks" "${leaky[@]}" always
sweep 0 --write-known="$work/both" "${leaky[@]}" cq,mr
holds "$work/both" '^leak pd .* after=leaks_after@[0-9a-f]+,leaks_after@[0-9a-f]+$'
sed -i 's/ after=.*//' "$work/leaks"
sweep 0 --known="$work/leaks" "${leaky[@]}" cq,mr
sweep 1 "${leaky[@]}" cq,mr
follows 'after a fault at any of these' "$(at buggy.c cq-failed)"
says "$(at buggy.c mr-failed)"

echo "A file that is wrong is refused, and left alone."
echo 'this was a comment' >"$work/bad"
sweep 2 --write-known="$work/bad" -- $buggy crashes
says "bad:1: .*a comment starts with '#'"
[[ $(<"$work/bad") == 'this was a comment' ]] || fail "the file has changed"
sweep 2 --known="$work/missing" -- $buggy crashes

echo "Scope. A limit that matches nothing is no pass."
sweep 1 --handled-abort "${four[@]}" -- $buggy crashes
reports crash 2
lacks SIGABRT
sweep 0 --verbs=-alloc_pd,-reg_mr,-create_comp_channel,-create_cq --kinds=call-error -- $buggy crashes
sweep 0 --programs=-buggy -- sh -c "$buggy crashes && $here/correct close"
sweep 2 --hosts=nobody -- $buggy crashes
says "no host called 'nobody'"
sweep 2 --verbs=post_send -- $buggy crashes
sweep 2 --kinds=gremlins -- $buggy crashes
says 'call-error'

echo "Shards share the cells, and the results name each failure."
sweep 1 --verbs=alloc_pd,reg_mr --out="$work/whole" --json="$work/json" --junit="$work/xml" -- $buggy crashes
whole=$(cells) parts=0
python3 $here/check_results.py "$work/json" "$work/xml" "$(at buggy.c no-pd)" "$(at buggy.c no-mr)" ||
  fail "the results are wrong"
for shard in 1 2; do
  sweep 1 --verbs=alloc_pd,reg_mr --shard=$shard/2 -- $buggy crashes
  parts=$((parts + $(cells)))
done
((parts == whole && whole > 4)) || fail "the shards ran $parts cells of $whole"
sweep 2 --shard=0/2 -- $buggy crashes

echo "A resumed sweep runs no cell again, unless its program has changed."
cp $buggy "$work/program"
counted=(--out="$work/resumed" --verbs=reg_mr -- sh -c "echo >>$work/runs; exec $work/program wrong-order retry")
sweep 0 "${counted[@]}"
whole=$(cells) first=$(wc -l <"$work/runs")
sweep 0 --resume "${counted[@]}"
again=$(($(wc -l <"$work/runs") - first))
(($(cells) == whole && again <= first - whole)) || fail "$again runs after $first, for $whole cells"
rm "$work/program" && cp "$work/moved" "$work/program"
sweep 0 --resume "${counted[@]}"
(($(wc -l <"$work/runs") >= first + again + whole)) || fail "it used the cells of another program"
MODE=other sweep 0 --resume "${counted[@]}"
says 'environment'

echo "A budget ends a search that would go on for hours."
gives 0 sweep --budget=4s --seeds=1000000 -- $here/correct close
says 'budget'

finish
