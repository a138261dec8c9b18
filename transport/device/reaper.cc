#include "transport/device/reaper.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "transport/device/backoff.h"
#include "transport/device/leak.h"
#include "transport/device/opening.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

int CallDestroy(Verbs& verbs, Verb destroy, void* object) {
  switch (destroy) {
    case Verb::kDestroyQp:
      return verbs.DestroyQp(static_cast<ibv_qp*>(object));
    case Verb::kDestroySrq:
      return verbs.DestroySrq(static_cast<ibv_srq*>(object));
    case Verb::kDestroyCq:
      return verbs.DestroyCq(static_cast<ibv_cq*>(object));
    case Verb::kDestroyCompChannel:
      return verbs.DestroyCompChannel(static_cast<ibv_comp_channel*>(object));
    case Verb::kDeregMr:
      return verbs.DeregMr(static_cast<ibv_mr*>(object));
    case Verb::kDeallocPd:
      return verbs.DeallocPd(static_cast<ibv_pd*>(object));
    case Verb::kCloseDevice:
      return verbs.CloseDevice(static_cast<ibv_context*>(object));
    default:
      return EINVAL;
  }
}

// Once a device is removed the kernel has destroyed its objects, and says EIO.
// libibverbs then still counts their CQs, so a channel stays busy for good.
bool WentWithDeadDevice(const DeviceFate& fate, Verb destroy, int error) {
  // The context is this process's, and must still be closed.
  return (fate.dead && destroy != Verb::kCloseDevice && error == EIO) ||
         (fate.took_a_cq && destroy == Verb::kDestroyCompChannel &&
          error == EBUSY);
}

}  // namespace

// One claimed object, from its first destroy to its last.
class Reaper::Destruction final : public EventHandler {
 public:
  Destruction(Reaper& reaper, uint64_t claim, Resource* resource)
      : EventHandler(*reaper.env_.loop),
        reaper_(reaper),
        claim_(claim),
        resource_(resource) {
    Wake();
  }
  ~Destruction() override {
    if (resource_ != nullptr) LeakOnPurpose(resource_.release());
  }

  void RetryNow() {
    retry_at_ = absl::InfinitePast();
    Wake();
  }

  std::string Describe() const {
    if (!refusal_.ok()) return std::string(refusal_.message());
    return absl::StrCat("ibv_", InfoOf(resource_->destroy_).name, " on ",
                        resource_->fate_->name, " has not returned");
  }

 private:
  struct Outcome {
    int error = 0;
    bool device_vanished = false;
  };

  void Step() override {
    if (blocked()) return;
    if (outcome_ != nullptr) {
      Commit(*std::exchange(outcome_, nullptr));
    } else if (Reached(retry_at_)) {
      Try();
    }
  }

  void Try() {
    assert(!blocked() && outcome_ == nullptr);
    if (resource_->before_destroy_) {
      std::exchange(resource_->before_destroy_, nullptr)();
    }
    // A RetryNow from here on is for after this try.
    retry_at_ = absl::InfiniteFuture();
    outcome_ = std::make_shared<Outcome>();
    RunBlocking(WorkKind::kTeardown,
                [&verbs = reaper_.env_.verbs, destroy = resource_->destroy_,
                 object = resource_->object_, fate = *resource_->fate_,
                 outcome = outcome_] {
                  outcome->error =
                      ErrnoOf(destroy, CallDestroy(verbs, destroy, object));
                  // The event that announces a removal can be late, or lost.
                  outcome->device_vanished = outcome->error == EIO &&
                                             !fate.dead &&
                                             IsUnlisted(verbs, fate.device);
                });
  }

  void Commit(Outcome outcome) {
    DeviceFate& fate = *resource_->fate_;
    if (outcome.device_vanished) {
      fate.dead = true;
      reaper_.on_dead_device_();
    }
    if (outcome.error == 0) return Finish();
    if (WentWithDeadDevice(fate, resource_->destroy_, outcome.error)) {
      fate.took_a_cq |= resource_->destroy_ == Verb::kDestroyCq;
      reaper_.env_.counters->objects_lost_with_device.Add();
      return Finish();
    }
    Keep(VerbStatus(resource_->destroy_, outcome.error,
                    absl::StrCat("on ", fate.name)));
  }

  void Keep(const absl::Status& refusal) {
    Environment& env = reaper_.env_;
    env.counters->destroy_failures.Add();
    if (refusal_.ok()) {
      env.counters->poisoned_objects.Add();
      env.Log(LogLevel::kWarning,
              absl::StrCat(refusal.message(),
                           "; the object is kept and will be tried again"));
    }
    refusal_ = refusal;
    retry_at_ = std::min(retry_at_, Now() + backoff_.Next());
    WakeAt(retry_at_);
    if (resource_->observer_) resource_->observer_(refusal);
  }

  void Finish() {
    if (!refusal_.ok()) {
      reaper_.env_.counters->poisoned_objects.Add(-1);
      reaper_.env_.Log(LogLevel::kInfo,
                       absl::StrCat("an object on ", resource_->fate_->name,
                                    " that had refused its destroy is gone"));
    }
    reaper_.Count(resource_->destroy_, -1);
    const Resource::Observer observer = std::move(resource_->observer_);
    resource_.reset();
    if (observer) observer(absl::OkStatus());
    reaper_.claims_.erase(uint64_t{claim_});
  }

  Reaper& reaper_;
  const uint64_t claim_;
  std::unique_ptr<Resource> resource_;
  std::shared_ptr<Outcome> outcome_;
  absl::Status refusal_;
  Backoff backoff_;
  absl::Time retry_at_ = absl::InfinitePast();
};

Reaper::Reaper(Environment& env, std::function<void()> on_dead_device)
    : env_(env),
      on_dead_device_(std::move(on_dead_device)),
      self_(std::make_shared<Reaper*>(this)) {}

Reaper::~Reaper() { *self_ = nullptr; }

std::shared_ptr<Resource> Reaper::Own(Verb destroy, void* object,
                                      std::shared_ptr<DeviceFate> fate) {
  assert(object != nullptr && fate != nullptr);
  Count(destroy, 1);
  const auto claim = [self = self_](Resource* resource) {
    Reaper* reaper = *self;
    if (reaper == nullptr) return LeakOnPurpose(resource);
    const uint64_t number = ++reaper->last_claim_;
    reaper->claims_.emplace(
        number, std::make_unique<Destruction>(*reaper, number, resource));
  };
  return {new Resource(destroy, object, std::move(fate)), claim};
}

void Reaper::Count(Verb destroy, int change) {
  ContextCounters& counters = *env_.counters;
  counters.live_objects.Add(change);
  assert(counters.live_objects.value() >= 0);
  if (destroy == Verb::kDestroyQp) counters.live_queue_pairs.Add(change);
  if (destroy == Verb::kDestroyCq) counters.live_completion_queues.Add(change);
  if (destroy == Verb::kDeregMr) counters.live_memory_regions.Add(change);
}

void Reaper::RetryNow() {
  for (const auto& [claim, destruction] : claims_) destruction->RetryNow();
}

std::string Reaper::DescribeOldest() const {
  return claims_.empty() ? "" : claims_.begin()->second->Describe();
}

}  // namespace faultline::internal
