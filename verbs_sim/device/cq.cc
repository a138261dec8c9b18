#include "verbs_sim/device/cq.h"

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/qp.h"

namespace faultline::sim::nic {
namespace {

// Only wr_id, status, qp_num and vendor_err mean anything after an error. The
// opcode is a plausible lie, as it can be on hardware.
void SpoilUndefinedFields(ibv_wc& wc, uint64_t junk) {
  const bool was_receive = (wc.opcode & IBV_WC_RECV) != 0;
  wc.opcode = was_receive ? IBV_WC_SEND : IBV_WC_RECV;
  wc.byte_len = 32000 + (junk & 0x2ff);
  wc.imm_data = static_cast<uint32_t>(junk >> 32);
  wc.src_qp = (junk >> 8) & kQpnMask;
  wc.wc_flags = (junk >> 12) & (IBV_WC_GRH | IBV_WC_WITH_IMM);
  wc.pkey_index = static_cast<uint16_t>(junk >> 16);
  wc.slid = static_cast<uint16_t>(junk >> 24);
  wc.sl = static_cast<uint8_t>(junk >> 40);
  wc.dlid_path_bits = static_cast<uint8_t>(junk >> 48);
}

}  // namespace

void Channel::Release() {
  events.Clear();
  network.descriptors().Close(std::exchange(fd, -1));
}

void Channel::UpdateDescriptor() {
  if (alive()) network.descriptors().SetReadable(fd, !events.empty());
}

void Cq::Release() {
  entries.Clear();
  late_.Clear();
  late_timer_.Cancel();
  overrun_timer_.Cancel();
  if (channel == nullptr) return;
  --channel->abi.refcnt;
  channel->events.RemoveIf([this](const Cq* cq) { return cq == this; });
  channel->UpdateDescriptor();
}

void Cq::Submit(Completion& draft) {
  ++draft.qp->completions_queued;
  if (network.WantsWork() || !late_.empty()) [[unlikely]]
    return AddLate(draft);
  Land(draft);
}

[[gnu::noinline]] void Cq::AddLate(Completion completion) {
  CompletionFate fate;
  if (network.WantsWork()) {
    const WorkSite site = {.at = completion.qp->Site(),
                           .cq = ordinal,
                           .is_send = completion.sends_finished != 0,
                           .opcode = completion.wc.opcode};
    fate = network.faults().OnCompletion(site, completion.wc.status);
  }
  late_.Append() = {completion, TimeAfter(core.now(), fate.delay), fate.hold};
  LandLate();
}

void Cq::LandLate() {
  while (!late_.empty() && late_.front().hold == 0 && !device.dead) {
    if (late_.front().due > core.now()) {
      return core.scheduler().Set(late_timer_, late_.front().due);
    }
    Land(entries.Next() = late_.front().completion);
    late_.PopFront();
  }
}

void Cq::ReleaseHeld(uint64_t hold) {
  for (uint32_t i = 0; i < late_.size(); ++i) {
    if (late_[i].hold == hold) late_[i].hold = 0;
  }
  LandLate();
}

// `entry` is entries.Next().
void Cq::Land(Completion& entry) {
  if (broken || entries.size() >= capacity) return Overrun(entry.qp);
  entries.KeepNext();
  entry.time = core.now();
  const bool failed = entry.wc.status != IBV_WC_SUCCESS;
  if (failed && profile().junk_in_error_wcs) {
    SpoilUndefinedFields(entry.wc, core.choices().Bits());
  }
  // Before the event, so that whoever it wakes finds the completion.
  if (network.on_cq_ready) network.on_cq_ready(ibv_cq_ex_to_cq(&abi));
  if (armed == Armed::kAny ||
      (armed == Armed::kSolicited && (failed || entry.solicited))) {
    armed = Armed::kNo;
    if (channel != nullptr) {
      channel->events.Append() = this;
      channel->UpdateDescriptor();
    }
  }
  core.scheduler().Notify(process.node.id);
}

void Cq::Take(ibv_wc& wc) {
  Completion& entry = entries.front();
  wc = entry.wc;
  if (!entry.data.empty()) entry.data.Store(*this);
  if (entry.qp != nullptr) {
    --entry.qp->completions_queued;
    entry.qp->requester.FreeSlots(entry.sends_finished);
  }
  entries.PopFront();
}

void Cq::Overrun(Qp* qp) {
  if (qp != nullptr) --qp->completions_queued;
  if (broken || ignores_overrun) return;
  if (!std::exchange(overrun_reported_, true)) {
    Report(FindingKind::kCqOverrun,
           absl::StrCat(Introduce(), ", holds ", capacity,
                        " completions, and got another",
                        qp == nullptr ? "" : " from ",
                        qp == nullptr ? "" : qp->name));
  }
  context->Raise(IBV_EVENT_CQ_ERR, *this);
  if (profile().cq_overrun == Profile::CqOverrun::kFatal) {
    broken = true;
    core.scheduler().Set(overrun_timer_, core.now());
  }
}

void Cq::FailQps() {
  ForEachLive<Qp>(process.node, [this](Qp& qp) {
    if ((qp.send_cq == this || qp.recv_cq == this) && qp.running() &&
        qp.state != IBV_QPS_RESET && qp.state != IBV_QPS_ERR) {
      context->Raise(IBV_EVENT_QP_FATAL, qp);
      qp.MoveTo(IBV_QPS_ERR, absl::StrCat(name, " overran"));
    }
  });
}

void Cq::Disown(Qp& qp, bool remove) {
  const auto disown = [&](Completion& completion) {
    if (completion.qp != &qp) return false;
    completion.qp = nullptr;
    // One that stays must be true, and no later poll could find its buffer.
    if (!remove && !completion.data.empty()) completion.data.Store(*this);
    return remove;
  };
  entries.RemoveIf(disown);
  late_.RemoveIf([&](Late& late) { return disown(late.completion); });
  LandLate();
}

}  // namespace faultline::sim::nic
