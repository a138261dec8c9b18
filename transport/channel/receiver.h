// The receiving half of a channel: what arrives, checked and in order.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_RECEIVER_H_
#define FAULTLINE_TRANSPORT_CHANNEL_RECEIVER_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "transport/channel/channel_state.h"

namespace faultline::internal {

// A send is done once this end's NIC has it, so what has arrived is delivered
// whatever has happened to the connection. A lane whose completions fail or lie
// delivers nothing more until its QP has stopped; Salvage then finds the rest
// in the buffers.
class Receiver {
 public:
  explicit Receiver(ChannelState& shared) : shared_(shared) {}

  void Start() {
    if (state_ == State::kUnstarted) state_ = State::kOpen;
  }
  // Nothing more is delivered.
  void End() { state_ = State::kEnded; }

  // The first of `completions` names a receive of `lane`. Handles it, and
  // perhaps some after it; returns how many.
  size_t OnCompletions(Lane& lane, absl::Span<const ibv_wc> completions);
  // A completion from an SRQ, whose buffer has this connection's epoch or no
  // message at all.
  void OnSharedCompletion(Lane& lane, const ibv_wc& completion,
                          const char* buffer);
  // Delivers the whole messages that have had no completion. No QP may be able
  // to write a buffer any more.
  void Salvage();
  // Just before a connection that could not be stopped concludes: finishes the
  // receives whose FINs have had no completion.
  void SalvageFins();

 private:
  enum class State : uint8_t { kUnstarted, kOpen, kEnded };

  bool ended() const { return state_ == State::kEnded; }
  [[gnu::cold]] bool StartLate(Flow flow);
  size_t TakeEagerRun(Lane& lane, absl::Span<const ibv_wc> completions);
  [[gnu::noinline]] void OnCompletion(Lane& lane, const ibv_wc& completion);
  // These return the field that is wrong, or null.
  const char* OnSuccess(Lane& lane, const ibv_wc& completion);
  const char* OnMessage(Lane& lane, const ibv_wc& completion,
                        const char* buffer);
  const char* OnImmediate(Lane& lane, const ibv_wc& completion);

  bool HasTrailer(uint64_t count, const char* buffer, size_t length) const;
  // Those that come next, as far as they have landed with no gap.
  std::vector<const char*> WholeMessages(const Lane& lane) const;
  void SalvageMessages(Lane& lane);
  void Deliver(Lane& lane, const Header& header, const char* buffer);
  bool Admits(const Lane& lane, Flow flow);
  void OnControl(const Header& header, absl::string_view body);

  ChannelState& shared_;
  State state_ = State::kUnstarted;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_RECEIVER_H_
