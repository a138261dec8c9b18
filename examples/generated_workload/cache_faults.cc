// A registration cache with a bug that needs both a fault and a particular
// sequence of calls, and a fault matrix that generates the calls.
//
//   bazel test //examples/generated_workload:cache_faults    (fails, as it
//   should)
#include <array>
#include <cstddef>
#include <cstdio>
#include <map>

#include "faultline/faults/testing.h"
#include "faultline/transport/verbs/verbs.h"

namespace {

class MrCache {
 public:
  explicit MrCache(faultline::Verbs& verbs) : verbs_(verbs) {}

  bool Open() {
    ibv_device** devices = verbs_.GetDeviceList(nullptr);
    if (devices == nullptr) return false;
    if (devices[0] != nullptr) context_ = verbs_.OpenDevice(devices[0]);
    verbs_.FreeDeviceList(devices);
    if (context_ != nullptr) pd_ = verbs_.AllocPd(context_);
    return pd_ != nullptr;
  }

  // A region that covers `length` bytes at `buffer`; null on failure.
  ibv_mr* Get(char* buffer, size_t length) {
    ibv_mr*& mr = regions_[buffer];
    if (mr != nullptr && mr->length >= length) return mr;
    // The bug: a region that is too short and refuses to go is handed out.
    if (mr != nullptr && verbs_.DeregMr(mr) != 0) return mr;
    return mr = verbs_.RegMr(pd_, buffer, length, IBV_ACCESS_LOCAL_WRITE);
  }

  void Evict(char* buffer) {
    ibv_mr*& mr = regions_[buffer];
    if (mr != nullptr && verbs_.DeregMr(mr) == 0) mr = nullptr;
  }

  void Close() {
    for (const auto& [buffer, mr] : regions_) Evict(buffer);
    if (pd_ != nullptr) verbs_.DeallocPd(pd_);
    if (context_ != nullptr) verbs_.CloseDevice(context_);
  }

 private:
  faultline::Verbs& verbs_;
  ibv_context* context_ = nullptr;
  ibv_pd* pd_ = nullptr;
  std::map<char*, ibv_mr*> regions_;
};

FAULT_MATRIX(MrCache, CoversWhatWasAsked) {
  auto& buffers = cell.Make<std::array<std::array<char, 4096>, 4>>();
  MrCache& cache = cell.Make<MrCache>(world.host("client").verbs());
  world.Run("client", [&](faultline::sim::Host&) {
    if (!cache.Open()) return cell.FailedCleanly("cannot open");
    cell.Repeat(40, [&] {
      char* buffer = buffers[cell.Choose(buffers.size())].data();
      if (cell.Choose(4) == 3) return cache.Evict(buffer);
      const size_t length = 1 + cell.Choose(4096);
      std::printf("Get %zu bytes\n", length);  // Shown in a replay.
      const ibv_mr* mr = cache.Get(buffer, length);
      if (mr == nullptr) return cell.FailedCleanly("cannot register");
      EXPECT_GE(mr->length, length);
    });
  });
  cell.AfterFaults("client", [&](faultline::sim::Host&) { cache.Close(); });
}

}  // namespace
