// A matrix in one file with a private copy of the verbs types.
#define FAULTLINE_NO_VERBS_HEADER

#include "faultline/faults/faults.h"
#include "faultline/faults/testing.h"
#include "faultline/transport/transport.h"
#include "private_verbs.h"

namespace {

// Whether it could allocate a PD.
bool UsePd() {
  const PrivateVerbs verbs;
  ibv_device** const devices =
      verbs.Find<ibv_device**(int*)>("ibv_get_device_list")(nullptr);
  ibv_context* const context =
      verbs.Find<ibv_context*(ibv_device*)>("ibv_open_device")(devices[0]);
  verbs.Find<void(ibv_device**)>("ibv_free_device_list")(devices);
  ibv_pd* const pd = verbs.Find<ibv_pd*(ibv_context*)>("ibv_alloc_pd")(context);
  if (pd != nullptr) {
    EXPECT_EQ(pd->context, context);
    verbs.Find<int(ibv_pd*)>("ibv_dealloc_pd")(pd);
  }
  verbs.Find<int(ibv_context*)>("ibv_close_device")(context);
  return pd != nullptr;
}

bool AllocatesPd(const faultline::faults::Rule& site) {
  return site.where == faultline::Verb::kAllocPd;
}

FAULT_MATRIX(PrivateTypes, MeetTheFault, .sites = AllocatesPd, .seeds = 0) {
  world.Run("host", [&cell](faultline::sim::Host&) {
    const bool allocated = UsePd();
    EXPECT_EQ(allocated, cell.Fired().empty());
    if (!allocated) cell.FailedCleanly("no PD");
  });
}

}  // namespace
