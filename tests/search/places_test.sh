#!/usr/bin/env bash
# A report says where, two bugs are two reports, and one bug is one.
set -uo pipefail
# shellcheck source=tests/search/checks.sh
source tests/search/checks.sh
buggy=$here/buggy

echo "Four crashes are four reports, each with its line and the call that failed."
sweep 1 --out="$work/crashes" --verbs=alloc_pd,reg_mr,create_comp_channel,create_cq -- $buggy crashes
reports crash 4
follows 'crashed at:' "in crashes at .*$(at buggy.c no-pd)"
follows 'crashed at:' "in crashes at .*$(at buggy.c no-mr)"
follows 'in die at' "$(at buggy.c no-channel)"
follows 'in die at' "$(at buggy.c no-cq)"
follows 'create_cq got its fault at:' "$(at buggy.c no-cq)"
lacks 'in (faultline|ibv_|__libc|_start)'
says '^found: crash in '
for verb in alloc_pd reg_mr create_comp_channel create_cq; do
  grep -q "^$verb " "$work"/crashes/*.plan || fail "no plan fails $verb"
done

echo "So are two that die deep in one library for logging."
sweep 1 --verbs=alloc_pd,create_comp_channel --max-cells=4 -- $buggy logs
reports crash 2

echo "The page shows the source, and links to timelines that exist."
page=$work/crashes/sweep.html
holds "$page" 'sink = mr-&gt;lkey'
mapfile -t links < <(grep -o 'href="[^#"]*\.html"' "$page" | cut -d'"' -f2 | sort -u)
((${#links[@]} == 4)) || fail "the page links to ${links[*]}"
for link in "${links[@]}"; do [[ -s $work/crashes/$link ]] || fail "no $link"; done

for clock in --deterministic --real-time; do
  echo "A handler of the program's own hides nothing ($clock)."
  for how in exit raise; do
    sweep 1 $clock --verbs=reg_mr --max-cells=1 -- $buggy handled-crashes $how
    reports crash 1
    follows 'crashed at:' "$(at buggy.c no-mr)"
  done

  echo "Two hangs are two reports ($clock)."
  sweep 1 $clock --timeout=20s --verbs=alloc_pd,create_cq --max-cells=4 -- $buggy hangs
  reports hang 2
  follows 'waits at:' "$(at buggy.c pauses)"
  follows 'waits at:' "$(at buggy.c locks-twice)"
done

echo "A stack leads out of the virtual clock."
gives 1 run --deterministic -- $buggy clock
follows 'waits at:' "$(at buggy.c clock)"

echo "A process that calls no verb has stacks if it hangs alone."
gives 1 run --deterministic -- $buggy never-starts
follows 'waits at:' "$(at buggy.c no-verb)"

echo "A stripped program has modules and offsets, which tell its bugs apart."
strip -o "$work/stripped" $buggy
sweep 1 --verbs=alloc_pd,reg_mr --max-cells=4 -- "$work/stripped" crashes
reports crash 2
follows 'crashed at:' 'in stripped\+0x[0-9a-f]+$'

echo "A leak is one report, however many objects it leaves."
sweep 1 --leaks --verbs=reg_mr -- $buggy leaks
reports leak 1
follows 'pd1 was made at:' "$(at buggy.c leaked-pd)"
follows 'reg_mr got its fault at:' "$(at buggy.c failed-mr)"
gives 1 run --leaks --fault='reg_mr nth=4 -> ENOMEM' -- $buggy leaks
reports leak 2
says 'The same lines leaked 2 more'

echo "A use after destroy has three places."
sweep 1 --verbs=reg_mr --max-cells=1 -- $buggy frees-twice
reports use-after-destroy 1
for line in made freed freed-again; do says "$(at buggy.c $line)"; done

echo "A destroy that was refused and dropped needs neither a fault nor --leaks."
sweep 1 -- $buggy wrong-order
reports leak 1
follows 'dealloc_pd was refused at:' "$(at buggy.c refused)"
lacks -fault=
sweep 0 --verbs=dealloc_pd,dereg_mr -- $buggy wrong-order retry

echo "A loop is one site, and another caller is another."
sweep 1 --verbs=reg_mr --max-cells=2 -- $buggy rare-caller
says "$(at buggy.c rare)"
says 'Failed 2 of 2 call sites \(100%\)'

finish
