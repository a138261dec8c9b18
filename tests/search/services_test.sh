#!/usr/bin/env bash
# --server: its steps, and what each of them finds.
set -uo pipefail
# shellcheck source=tests/search/checks.sh
source tests/search/checks.sh
client=examples/service/client
servers=$here/servers

# serve STATUS HABIT [FLAG]...
serve() { gives "$1" run --deterministic --server="$servers $2" "${@:3}" -- $client; }

echo "Timers run after the client has gone."
sweep 1 --verbs=rdma_accept --server=examples/service/server -- $client
reports crash 1
says 'after the client had ended'
follows 'crashed at:' 'in expire at .*server\.c:[0-9]+$'
gives 1 run --settle=4500ms --fault='rdma_accept nth=1 -> ENOMEM' --server=examples/service/server -- $client
reports crash 1

echo "A client that aborts hides nothing of that."
sweep 1 --handled-abort --verbs=rdma_accept --server=examples/service/server -- $here/buggy aborts-unless $client
reports crash 1
follows 'crashed at:' 'in expire at'

echo "What a fault leaves behind is a leak, and the region stands for its PD."
sweep 1 --hosts=server --verbs=rdma_create_qp --server=examples/service/server -- $client
reports leak 1
says '^faultline: leak: server/mr1 '

echo "A correct server has no finding, whatever befalls its connections."
sweep 0 --kinds=call-error --verbs=rdma_accept,rdma_get_cm_event,reg_mr --hosts=server --server=$servers -- $client
sweep 0 --kinds=connection,kill --max-cells=30 --server=$servers -- $client
says '^kill +[1-9]'
says 'connection [1-9]'

echo "Objects that pile up are a leak. A pool is none."
serve 1 forgets
reports leak 1
says 'piles up'
follows 'mr[0-9]+ was made at:' "$(at servers.c region)"
serve 0 pools

echo "A server may serve one client and exit."
serve 0 one
sweep 0 --verbs=rdma_accept,rdma_connect --server="$servers one" -- $client

echo "The health check."
sweep 1 --verbs=reg_mr --server="$servers deaf" -- $client
reports invariant 1
says 'no longer serves'
follows 'reg_mr got its fault at:' "$(at servers.c region)"

for clock in --deterministic --settle=100ms; do
  gives 1 run $clock --fault='reg_mr nth=1 -> ENOMEM' --server="$servers stuck" -- $client
  reports invariant 1
  follows 'is now at:' "$(at servers.c stuck)"
done

echo "A server's status counts, whatever the client's."
sweep 0 --hosts=server --verbs=alloc_pd --handled-exit=1,3 --server=$servers -- $client
sweep 1 --hosts=server --verbs=alloc_pd --handled-exit=1 --server=$servers -- $client
says 'a server exited with status 3'
sweep 1 --hosts=server --verbs=alloc_pd --servers-stay --server=$servers -- $client
says 'after it had listened'
sweep 0 --hosts=server --verbs=rdma_listen --kinds=call-error,kill,device --max-cells=12 --servers-stay --server=$servers -- $client

echo "An injected refusal that is ignored is a leak with --leaks."
ignored=(--fault='dereg_mr nth=1 -> EIO' --server="$servers ignores" -- "$client")
gives 0 run --deterministic "${ignored[@]}"
gives 1 run --deterministic --leaks "${ignored[@]}"
follows 'server/mr1 was made at:' "$(at servers.c region)"

echo "TERM."
serve 1 crashes-at-term
reports crash 1
says 'after the servers were sent TERM'

echo "Several servers, and one that never listens."
serve 1 elsewhere --server=$servers --fault='rdma_accept host=server2 nth=1 -> ENOMEM'
lacks 'never fired|^faultline: '
gives 1 run --deterministic --server=true -- $client
says 'ended before it listened'

echo "A killed server is started again."
# shellcheck disable=SC2016 # The server's shell expands it.
sweep 1 --kinds=kill --hosts=server --max-cells=8 --server="$servers"' needs-clean-exit $FAULTLINE_RUN/lock' -- $client
reports crash 1
follows 'crashed at:' "$(at servers.c lock)"
says '-> restart'

finish
