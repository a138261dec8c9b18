// Code that loads libibverbs at run time, under every fault.
#include "examples/dlopen_verbs/pinned_buffer.h"
#include "faultline/faults/testing.h"

namespace {

using ::faultline::sim::Host;

FAULT_MATRIX(PinnedBuffer, IsReclaimedOnceTheFaultsStop) {
  PinnedBuffer& buffer = cell.Make<PinnedBuffer>();
  world.Run("host", [&](Host&) {
    if (!buffer.Pin()) cell.FailedCleanly("not pinned");
    if (!buffer.Unpin()) cell.FailedCleanly("not unpinned");
  });
  // On a dead device, destroys go on failing although the objects have gone.
  cell.AfterFaults("host", [&](Host&) { buffer.Unpin(); });
}

}  // namespace
