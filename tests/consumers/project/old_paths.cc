// The paths without "faultline/" work, but the project's own headers come
// first.
#include <transport/devices.h>

#include "faults/testing.h"
#include "transport/group.h"
#include "transport/transport.h"

static_assert(kOwnGroupHeader);
static_assert(sizeof(faultline::Context) > 0);
// faults/testing.h brings in <infiniband/verbs.h> and the table.
static_assert(sizeof(ibv_wc) > 0 && sizeof(faultline::ForwardingVerbs) > 0);
