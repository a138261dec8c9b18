// The paths without "faultline/" work, but the project's own headers come
// first.
#include <transport/devices.h>

#include "faults/testing.h"
#include "transport/group.h"
#include "transport/transport.h"

#ifndef __clang_analyzer__  // clang-tidy does not have the project's folder.
static_assert(kOwnGroupHeader);
#endif
static_assert(sizeof(faultline::Context) > 0);
// faults/testing.h brings in <infiniband/verbs.h> and the table.
static_assert(sizeof(ibv_wc) > 0 && sizeof(faultline::ForwardingVerbs) > 0);
