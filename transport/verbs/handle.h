// Move-only owners of verbs objects, whose close can fail without losing the
// object.
#ifndef FAULTLINE_TRANSPORT_VERBS_HANDLE_H_
#define FAULTLINE_TRANSPORT_VERBS_HANDLE_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "verb.h"
#include "verb_status.h"
#include "verbs.h"

namespace faultline {

// One thread at a time. Call Close and act on its result: the destructor tries
// once too, but has nobody to tell, so an object that refuses then is leaked.
template <typename Object, Verb kDestroy, int (Verbs::*kMethod)(Object*)>
class [[nodiscard]] Handle {
 public:
  Handle() = default;
  Handle(Verbs& verbs, Object* object) : verbs_(&verbs), object_(object) {}
  Handle(Handle&& other) noexcept
      : verbs_(other.verbs_), object_(other.Release()) {}
  // Swaps, so that an assignment never drops an object that is still open.
  Handle& operator=(Handle&& other) noexcept {
    std::swap(verbs_, other.verbs_);
    std::swap(object_, other.object_);
    return *this;
  }
  ~Handle() { Close().IgnoreError(); }

  // Takes what the verb `create` has just returned, and reads errno if it is
  // null: PdHandle::Adopt(verbs, Verb::kAllocPd, verbs.AllocPd(context)).
  static absl::StatusOr<Handle> Adopt(Verbs& verbs, Verb create,
                                      Object* object) {
    if (object == nullptr) return VerbStatus(create, ErrnoOf(create, object));
    return Handle(verbs, object);
  }

  // Destroys the object. On failure the handle keeps it, and Close can be
  // called again. Does nothing on an empty handle.
  absl::Status Close() {
    if (object_ == nullptr) return absl::OkStatus();
    const int error = ErrnoOf(kDestroy, (verbs_->*kMethod)(object_));
    if (error == 0) object_ = nullptr;
    return VerbStatus(kDestroy, error);
  }

  // Gives the object up without destroying it: for one that went with its
  // device, or that a forked child inherited.
  Object* Release() { return std::exchange(object_, nullptr); }

  Object* get() const { return object_; }
  Object* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  Verbs* verbs_ = nullptr;
  Object* object_ = nullptr;
};

using DeviceHandle =
    Handle<ibv_context, Verb::kCloseDevice, &Verbs::CloseDevice>;
using PdHandle = Handle<ibv_pd, Verb::kDeallocPd, &Verbs::DeallocPd>;
using MrHandle = Handle<ibv_mr, Verb::kDeregMr, &Verbs::DeregMr>;
using MwHandle = Handle<ibv_mw, Verb::kDeallocMw, &Verbs::DeallocMw>;
using ChannelHandle = Handle<ibv_comp_channel, Verb::kDestroyCompChannel,
                             &Verbs::DestroyCompChannel>;
using CqHandle = Handle<ibv_cq, Verb::kDestroyCq, &Verbs::DestroyCq>;
using SrqHandle = Handle<ibv_srq, Verb::kDestroySrq, &Verbs::DestroySrq>;
using QpHandle = Handle<ibv_qp, Verb::kDestroyQp, &Verbs::DestroyQp>;
using AhHandle = Handle<ibv_ah, Verb::kDestroyAh, &Verbs::DestroyAh>;

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_HANDLE_H_
