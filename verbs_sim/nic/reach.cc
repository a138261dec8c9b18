#include "verbs_sim/nic/reach.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "verbs_sim/nic/keys.h"

namespace faultline::sim::nic {
namespace {

// Looks for ways to reach one range of this process's memory.
class ReachFinder {
 public:
  ReachFinder(const void* address, size_t length)
      : begin_(reinterpret_cast<uintptr_t>(address)), end_(begin_ + length) {}

  void Consider(const KeyOwner& key) {
    if ((key.access & kRemoteAccess) != 0 && key.process.local &&
        Overlaps(key, key.base, key.length)) {
      offers_.push_back(&key);
    }
  }

  // Call after every key has been considered.
  void Consider(Qp& qp) {
    if (!qp.running() || qp.state == IBV_QPS_ERR) return;
    const auto& sends = qp.sends.requests();
    for (uint32_t i = 0; i < sends.size(); ++i) {
      if (!sends[i].is_inline()) Consider(qp, *qp.pd, sends[i], "a request");
    }
    if (const RecvRequest* current = qp.current_receive()) {
      Consider(qp, qp.receive_pd(), *current, "a receive");
    }
    // A QP in RESET takes nothing from its SRQ, and one SRQ is looked at once.
    if (qp.srq == nullptr || (qp.receiving() && qp.srq != last_srq_)) {
      if (qp.srq != nullptr) last_srq_ = qp.srq;
      const auto& receives = qp.receives().requests;
      for (uint32_t i = 0; i < receives.size(); ++i) {
        Consider(qp, qp.receive_pd(), receives[i], "a receive");
      }
    }
    for (const KeyOwner* key : offers_) {
      if (reach_.remote.empty() && qp.receiving() && key->pd == qp.pd &&
          (key->access & qp.attr.access & kRemoteAccess) != 0) {
        reach_.remote =
            absl::StrCat(key->name, " offers them to the peer of ", qp.name);
      }
    }
  }

  const Reach& reach() const { return reach_; }

 private:
  static constexpr unsigned kRemoteAccess = IBV_ACCESS_REMOTE_READ |
                                            IBV_ACCESS_REMOTE_WRITE |
                                            IBV_ACCESS_REMOTE_ATOMIC;

  // Device memory goes by two addresses: the caller's, and that of its
  // contents.
  bool Overlaps(const KeyOwner& key, uint64_t address, uint64_t length) const {
    const auto from = [&](uint64_t first) {
      return std::max(first, begin_) < std::min(first + length, end_);
    };
    if (key.kind != ObjectKind::kMr) return from(address);
    const auto known =
        reinterpret_cast<uintptr_t>(static_cast<const Mr&>(key).address);
    return from(address) || from(address - key.base + known);
  }

  template <typename Request>
  void Consider(const Qp& qp, const Pd& pd, const Request& request,
                const char* what) {
    DmaRanges ranges;
    for (const ibv_sge& entry : request.sges) {
      ResolveLocal(pd, entry, false, ranges);
    }
    for (const DmaRange& range : ranges) {
      if (reach_.posted.empty() && range.region->process.local &&
          Overlaps(*range.region, range.address, range.length)) {
        reach_.posted =
            absl::StrCat(qp.name, " has ", what, " for them, posted ",
                         qp.core.Describe(request.posted));
      }
    }
  }

  uint64_t begin_;
  uint64_t end_;
  std::vector<const KeyOwner*> offers_;
  const Srq* last_srq_ = nullptr;
  Reach reach_;
};

}  // namespace

Reach FindReach(const HostKernel& host, const void* address, size_t length) {
  ReachFinder finder(address, length);
  const auto consider = [&](auto& object) { finder.Consider(object); };
  ForEachLive<Mr>(host, consider);
  ForEachLive<Mw>(host, consider);
  ForEachLive<Qp>(host, consider);
  return finder.reach();
}

}  // namespace faultline::sim::nic
