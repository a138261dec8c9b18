// Completion queues and their channels.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_CQ_H_
#define FAULTLINE_VERBS_SIM_DEVICE_CQ_H_

#include <infiniband/verbs.h>

#include <cstdint>

#include "verbs_sim/device/cqe_data.h"
#include "verbs_sim/device/objects.h"
#include "verbs_sim/wire/ring.h"
#include "verbs_sim/world/event_queue.h"

namespace faultline::sim::nic {

struct Cq;

struct Channel final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kChannel;
  using Object::Object;
  void Release() override;
  [[gnu::noinline]] void UpdateDescriptor();

  int fd = -1;
  Ring<Cq*> events;
  ibv_comp_channel abi = {};
};

struct Completion {
  ibv_wc wc;
  Qp* qp;  // Null once the QP has been reset or destroyed.
  // Polling this frees the send slots of so many requests; 0 for a receive.
  uint64_t sends_finished;
  Nanos time;
  bool solicited;
  CqeData data;
};

struct Cq final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kCq;
  enum class Armed : uint8_t { kNo, kSolicited, kAny };

  using Object::Object;
  void Release() override;

  // A blank completion of `qp`. Fill it in, with its true opcode, and then call
  // Submit, which changes no QP before it returns.
  Completion& Draft(Qp& qp) {
    Completion& draft = entries.Next();
    draft.wc = {};
    draft.qp = &qp;
    draft.sends_finished = 0;
    draft.solicited = false;
    draft.data.Clear();
    return draft;
  }
  void Submit(Completion& draft);
  // The queue must not be empty.
  void Take(ibv_wc& wc);
  // Removes the QP's completions, or else leaves them with no QP.
  void Disown(Qp& qp, bool remove);
  void ReleaseHeld(uint64_t hold);

  Ring<Completion> entries;
  uint32_t capacity = 0;
  Armed armed = Armed::kNo;
  bool broken = false;  // By an overrun.
  bool ignores_overrun = false;
  Channel* channel = nullptr;
  uint64_t wc_flags = 0;
  ibv_cq_ex abi = {};

 private:
  struct Late {
    Completion completion;
    Nanos due;
    uint64_t hold;
  };

  void Land(Completion& entry);
  void AddLate(Completion completion);
  void LandLate();
  [[gnu::cold, gnu::noinline]] void Overrun(Qp* qp);
  void FailQps();

  bool overrun_reported_ = false;
  Ring<Late> late_;  // Delayed or held by a fault, or behind one that is.
  MemberTimer<Cq, &Cq::LandLate> late_timer_{*this};
  MemberTimer<Cq, &Cq::FailQps> overrun_timer_{*this};
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_CQ_H_
