#include "tools/perf/transport_trial.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>

namespace faultline::perf {
namespace {

enum Tag : uint8_t { kData = 1, kKey, kEnd };

// One end of a trial. After the first error, each step does nothing.
class TrialEnd {
 public:
  TrialEnd(Context& context, Endpoint peer, const Trial& trial)
      : context_(context), peer_(std::move(peer)), trial_(trial) {
    // What is sent, and then room for what comes.
    state_->memory.resize(2 * size_t{trial.bytes});
    for (size_t i = 0; i < trial.bytes; ++i)
      state_->memory[i] = static_cast<char>(1 + i % 251);
    absl::StatusOr<Region> region =
        context.Register(state_->memory.data(), state_->memory.size(),
                         {.remote_write = true, .owner = state_});
    if (!Note(region.status())) return;
    region_ = *std::move(region);
    source_ = region_.Slice(0, trial.bytes);
    target_ = region_.Slice(trial.bytes, trial.bytes);
    injects_ = trial.bytes <= kLargestInjection;
  }
  // Callbacks point at the state, and only a success has seen them all.
  ~TrialEnd() {
    if (!status().ok()) context_.Close().IgnoreError();
  }

  const absl::Status& status() const { return state_->status; }

  double Lead() {
    std::array<char, kLargestKey> key = {};
    const size_t length = Await(kKey, absl::MakeSpan(key));
    absl::StatusOr<RemoteKey> parsed = RemoteKey::Parse({key.data(), length});
    if (Note(parsed.status())) key_ = *std::move(parsed);
    LeadRounds(trial_.warm_ups());
    const absl::Time start = context_.backend().platform->Now();
    LeadRounds(trial_.iterations);
    const double seconds =
        absl::ToDoubleSeconds(context_.backend().platform->Now() - start);
    Tell(kEnd, "");
    Await(kEnd, {});
    return seconds / trial_.iterations /
           (trial_.test == Test::kSendLatency ? 2 : 1);
  }

  void Follow() {
    const absl::StatusOr<RemoteKey> key = region_.Key();
    if (Note(key.status())) Tell(kKey, key->Serialize());
    FollowRounds(trial_.warm_ups());
    FollowRounds(trial_.iterations);
    Await(kEnd, {});
    const absl::string_view memory = state_->memory;
    if (memory.substr(0, trial_.bytes) != memory.substr(trial_.bytes))
      Note(absl::DataLossError("the bytes that came are wrong"));
    Tell(kEnd, "");
  }

 private:
  static constexpr size_t kLargestInjection = 64;
  static constexpr size_t kLargestKey = 4096;

  struct State {
    std::string memory;
    absl::Status status;
    uint32_t sending = 0;  // These two count the callbacks that are due.
    uint32_t receiving = 0;
  };

  bool Note(const absl::Status& status) {
    state_->status.Update(status);
    return state_->status.ok();
  }

  Callback CountDown(uint32_t& due) {
    return [&due, &status = state_->status](const Completion& result) {
      --due;
      status.Update(result.status);
    };
  }

  void SpinUntilAtMost(const uint32_t& due, uint32_t most) {
    while (due > most && status().ok()) context_.Progress();
  }

  void PostReceive() {
    if (Note(peer_.Receive(kData, target_, CountDown(state_->receiving))
                 .status())) {
      ++state_->receiving;
    }
  }

  void Transfer() {
    SpinUntilAtMost(state_->sending, kWindow - 1);
    while (status().ok()) {
      Callback done = injects_ ? nullptr : CountDown(state_->sending);
      const absl::Status started =
          trial_.test == Test::kPutBandwidth
              ? peer_.Put(source_, key_, trial_.bytes, std::move(done))
              : peer_.Send(kData, source_, std::move(done));
      if (!IsTryAgain(started)) {
        if (Note(started) && !injects_) ++state_->sending;
        return;
      }
      context_.Progress();
    }
  }

  // Until the peer's NIC has all that was sent.
  void Flush() {
    SpinUntilAtMost(state_->sending, 0);
    if (Note(peer_.Flush(CountDown(state_->sending)))) ++state_->sending;
    SpinUntilAtMost(state_->sending, 0);
  }

  void LeadRounds(uint32_t rounds) {
    for (uint32_t i = 0; i < rounds && status().ok(); ++i) {
      if (trial_.test == Test::kSendLatency) PostReceive();
      Transfer();
      SpinUntilAtMost(state_->receiving, 0);
    }
    Flush();
  }

  void FollowRounds(uint32_t rounds) {
    if (trial_.test == Test::kPutBandwidth) return;
    for (uint32_t i = 0; i < rounds && status().ok(); ++i) {
      PostReceive();
      if (trial_.test == Test::kSendLatency) {
        SpinUntilAtMost(state_->receiving, 0);
        Transfer();
      } else {
        SpinUntilAtMost(state_->receiving, kWindow - 1);
      }
    }
    SpinUntilAtMost(state_->receiving, 0);
    Flush();
  }

  void Tell(Tag tag, const std::string& message) {
    if (status().ok()) Note(peer_.SendAndWait(tag, message).status);
  }

  // Returns the message's length.
  size_t Await(Tag tag, const Buffer& buffer) {
    if (!status().ok()) return 0;
    const Completion result = peer_.ReceiveAndWait(tag, buffer);
    return Note(result.status) ? result.length : 0;
  }

  Context& context_;
  Endpoint peer_;
  const Trial trial_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
  Region region_;
  Buffer source_;
  Buffer target_;
  RemoteKey key_;
  bool injects_ = false;
};

}  // namespace

absl::StatusOr<double> LeadTrial(Context& context, Endpoint peer,
                                 const Trial& trial) {
  TrialEnd end(context, std::move(peer), trial);
  const double seconds = end.Lead();
  if (!end.status().ok()) return end.status();
  return seconds;
}

absl::Status FollowTrial(Context& context, Endpoint peer, const Trial& trial) {
  TrialEnd end(context, std::move(peer), trial);
  end.Follow();
  return end.status();
}

}  // namespace faultline::perf
