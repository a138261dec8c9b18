#include "transport/channel/control_queue.h"

#include <cassert>
#include <cstring>
#include <memory>
#include <utility>

#include "transport/channel/channel.h"
#include "transport/channel/core.h"
#include "transport/channel/sender.h"
#include "transport/verbs/verb.h"

namespace faultline::internal {

// The message waits in the carrier's staging area until it has a credit.
void ControlQueue::Add(Operation* carrier, WireKind kind, uint64_t tag,
                       const Control& control) {
  assert(shared_.state != ChannelState::State::kConcluded);
  const Header header = {.kind = kind, .tag = tag};
  std::memcpy(carrier->staging, &header, sizeof header);
  std::memcpy(carrier->staging + sizeof header, &control, sizeof control);
  waiting_.PushBack(carrier);
  shared_.channel.Wake();
}

void ControlQueue::Send(bool may_send_credits) {
  if (!shared_.may_post()) return;
  if (waiting_.empty()) {
    if (!may_send_credits || !shared_.credits.AreDue()) return;
    Add(shared_.core.operations.New(), WireKind::kCredits, 0, {});
  }
  // A credit promises a receive, so the receives go first.
  for (const std::unique_ptr<Lane>& lane : shared_.lanes) {
    if (lane->posts_callers_buffers()) continue;
    const int error = lane->receives.Replenish();
    // That lane's try ends only with its message.
    if (error != 0 || !lane->shape.Carries(kControl)) {
      lane->NoteRefusal(error != 0);
    }
    if (error != 0) {
      return shared_.channel.PostFailed(*lane, Verb::kPostRecv, error);
    }
  }
  while (shared_.may_post() && !waiting_.empty() && MaySend()) {
    if (SendOne(waiting_.front())) continue;
    // Otherwise one is on its way, whose completion brings its buffer back.
    if (buffers_.error().ok()) break;
    shared_.lane(kControl).NoteRefusal(true);
    return shared_.channel.RetryLater();
  }
  shared_.lane(kControl).NoteRefusal(false);
}

bool ControlQueue::MaySend() const {
  return shared_.credits.HasForControl() &&
         shared_.lane(kControl).sends.HasRoom();
}

bool ControlQueue::SendOne(Operation* carrier) {
  const auto header = FieldAt<Header>(carrier->staging, 0);
  auto control = FieldAt<Control>(carrier->staging, sizeof header);
  char* staged = sender_.StageMessage(
      kControl, *carrier, sizeof header + sizeof control, BufferUse::kControl);
  if (staged == nullptr) return false;
  waiting_.Remove(carrier);
  shared_.credits.Grant(control.credits);
  for (size_t i = 0; i < shared_.lanes.size(); ++i) {
    control.sent[i] = static_cast<uint16_t>(shared_.lanes[i]->sent);
  }
  std::memcpy(staged + sizeof header, &control, sizeof control);
  if (header.kind == WireKind::kGoodbye || std::exchange(probing_, false)) {
    carrier->send_flags |= IBV_SEND_SIGNALED;
  }
  sender_.SendMessage(kControl, carrier, staged, header.kind, 0, header.tag,
                      /*more=*/false);
  return true;
}

void ControlQueue::SendProbe() {
  if (!shared_.may_post()) return;
  Lane& lane = shared_.lane(kControl);
  if (waiting_.empty() && MaySend()) {
    probing_ = true;
    Add(shared_.core.operations.New(), WireKind::kCredits, 0, {});
  } else if (!lane.sends.awaits_completion()) {
    // The peer is making no progress, but its NIC can answer.
    sender_.SubmitMarker(lane, shared_.core.operations.New());
  }
}

}  // namespace faultline::internal
