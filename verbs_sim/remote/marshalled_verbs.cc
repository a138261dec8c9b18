#include "verbs_sim/remote/marshalled_verbs.h"

#include <sys/single_threaded.h>

#include <atomic>

#include "verbs_sim/remote/system.h"

namespace faultline::sim::remote {
namespace {

// How long a destroy waits for another thread to acknowledge its events,
// before the simulator is left to report that it would wait for ever.
constexpr int kAcknowledgeWaitMillis = 2000;

}  // namespace

int MarshalledVerbs::Destroy(Verb verb, void* handle) {
  for (int waited = 0;; ++waited) {
    {
      RemoteCall call(connection_);
      Mirror* mirror = mirrors_.Find(handle);
      if (mirror == nullptr || mirror->unacknowledged <= 0 ||
          __libc_single_threaded != 0 || waited == kAcknowledgeWaitMillis) {
        // Every kind of handle is sent alike.
        const int result = Send(call, verb, static_cast<ibv_pd*>(handle));
        if (result == 0 && mirror != nullptr) mirrors_.Retire(*mirror);
        return result;
      }
    }
    std::atomic<uint32_t> never = 0;
    FutexWait(never, 0, 1'000'000);
  }
}

}  // namespace faultline::sim::remote
