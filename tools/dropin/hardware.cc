// The libibverbs of `faultline run --hardware`: the same ABI and layers, over
// the real library.
//
// The objects are the provider's own, and the ABI aims their function pointers
// at TableFor. So whatever the real library or a provider calls on its own
// behalf arrives there too, and is sent straight back to the provider.
#include "transport/verbs/hardware.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>
#include <utility>

#include "tools/dropin/membership.h"
#include "tools/dropin/reports.h"
#include "transport/platform/tsan.h"
#include "transport/verbs/hardware_extended.h"
#include "verbs_sim/abi/operations.h"
#include "verbs_sim/abi/table.h"

namespace faultline {
namespace {

// Copies of objects as their provider made them.
template <typename Object>
class Originals {
 public:
  void Save(const void* handle, const Object& object) {
    const std::unique_lock lock(mutex_);
    objects_[handle] = object;
  }
  const Object& Of(const void* handle) const {
    const std::shared_lock lock(mutex_);
    return objects_.at(handle);
  }

 private:
  mutable std::shared_mutex mutex_;
  std::unordered_map<const void*, Object> objects_;
};

Originals<verbs_context>& OriginalContexts() {
  static auto* const contexts =
      faultline::internal::NewStatic<Originals<verbs_context>>();
  return *contexts;
}

// The hardware table, for objects whose pointers the ABI is going to replace.
class ProviderVerbs final : public ForwardingVerbs {
 public:
  explicit ProviderVerbs(std::unique_ptr<Verbs> hardware)
      : ForwardingVerbs(*hardware), hardware_(std::move(hardware)) {}

  ibv_context* OpenDevice(ibv_device* device) override {
    ibv_context* context = below().OpenDevice(device);
    if (context == nullptr) return nullptr;
    verbs_context original = {.context = *context};
    if (const verbs_context* extended = verbs_get_ctx(context)) {
      // It grows at the front, so an older library's lacks the first members.
      const size_t absent =
          sizeof(original) - std::min(extended->sz, sizeof(original));
      std::memcpy(reinterpret_cast<char*>(&original) + absent,
                  reinterpret_cast<const char*>(extended) + absent,
                  sizeof(original) - absent);
    }
    OriginalContexts().Save(context, original);
    return context;
  }

  ibv_cq_ex* CreateCqEx(ibv_context* context,
                        ibv_cq_init_attr_ex* attr) override {
    ibv_cq_ex* cq = below().CreateCqEx(context, attr);
    if (cq != nullptr) cqs_.Save(cq, *cq);
    return cq;
  }
  int StartPoll(ibv_cq_ex* cq, ibv_wc* wc, WcTimes* times) override {
    return internal::PollThroughReaders(cq, cqs_.Of(cq), wc, times);
  }

  // Not through the provider's builders, which mlx5 rewrites as it goes.
  int WrComplete(ibv_qp* qp, ibv_send_wr* wr) override {
    ibv_send_wr* bad = nullptr;
    return PostSend(qp, wr, &bad);
  }

 private:
  std::unique_ptr<Verbs> hardware_;
  Originals<ibv_cq_ex> cqs_;
};

// Set while this thread is inside the real library.
thread_local Verbs* inside_provider = nullptr;

class Entrance final : public Verbs {
 public:
  explicit Entrance(std::unique_ptr<Verbs> hardware)
      : provider_(std::move(hardware)) {}

#define FAULTLINE_ENTER(Method, name, family, convention, Result, params, \
                        args)                                             \
  Result Method params override {                                         \
    const Visit visit(provider_);                                         \
    return provider_.Method args;                                         \
  }
  FAULTLINE_VERB_LIST(FAULTLINE_ENTER)
#undef FAULTLINE_ENTER

 private:
  struct Visit {
    explicit Visit(Verbs& provider) {
      inside_provider = &provider;
      abi::provider_context = [](const ibv_context* context) -> auto& {
        return OriginalContexts().Of(context);
      };
    }
    ~Visit() {
      inside_provider = nullptr;
      abi::provider_context = nullptr;
    }
  };

  ProviderVerbs provider_;
};

}  // namespace

absl::StatusOr<dropin::Nic> dropin::OpenNic(
    sim::remote::RunnerConnection& /*connection*/) {
  absl::StatusOr<std::unique_ptr<Verbs>> hardware =
      internal::LoadLibibverbs(kRealLibrary);
  if (!hardware.ok()) return hardware.status();
  return Nic{.verbs = new Entrance(*std::move(hardware)),
             .target = faults::Target::kHardware};
}

Verbs& abi::TableFor(const void* /*handle*/) {
  return inside_provider != nullptr ? *inside_provider : dropin::ProcessTable();
}

}  // namespace faultline
