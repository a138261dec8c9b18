#include "tools/perf/transport_case.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>

namespace faultline::perf {
namespace {

enum Tag : uint8_t { kData = 1, kKey, kEnd };

// One end of a measurement. After the first error, each step does nothing.
class MeasuringEnd {
 public:
  MeasuringEnd(Context& context, Endpoint peer, const PerfCase& measurement)
      : context_(context), peer_(std::move(peer)), measurement_(measurement) {
    // What is sent, and then room for what comes.
    state_->memory.resize(2 * size_t{measurement.bytes});
    for (size_t i = 0; i < measurement.bytes; ++i)
      state_->memory[i] = static_cast<char>(1 + i % 251);
    absl::StatusOr<Region> region =
        context.Register(state_->memory.data(), state_->memory.size(),
                         {.remote_write = true, .owner = state_});
    if (!Note(region.status())) return;
    region_ = *std::move(region);
    source_ = region_.Slice(0, measurement.bytes);
    target_ = region_.Slice(measurement.bytes, measurement.bytes);
    injects_ = measurement.bytes <= kLargestInjection;
  }
  // Callbacks point at the state, and only a success has seen them all.
  ~MeasuringEnd() {
    if (!status().ok()) context_.Close().IgnoreError();
  }

  const absl::Status& status() const { return state_->status; }

  double Lead() {
    std::array<char, kLargestKey> key = {};
    const size_t length = Await(kKey, absl::MakeSpan(key));
    absl::StatusOr<RemoteKey> parsed = RemoteKey::Parse({key.data(), length});
    if (Note(parsed.status())) key_ = *std::move(parsed);
    LeadRounds(measurement_.warm_ups());
    const absl::Time start = context_.backend().platform->Now();
    LeadRounds(measurement_.iterations);
    const double seconds =
        absl::ToDoubleSeconds(context_.backend().platform->Now() - start);
    Tell(kEnd, "");
    Await(kEnd, {});
    return seconds / measurement_.iterations /
           (measurement_.test == Test::kSendLatency ? 2 : 1);
  }

  void Follow() {
    const absl::StatusOr<RemoteKey> key = region_.Key();
    if (Note(key.status())) Tell(kKey, key->Serialize());
    FollowRounds(measurement_.warm_ups());
    FollowRounds(measurement_.iterations);
    Await(kEnd, {});
    const absl::string_view memory = state_->memory;
    if (memory.substr(0, measurement_.bytes) !=
        memory.substr(measurement_.bytes))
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
          measurement_.test == Test::kPutBandwidth
              ? peer_.Put(source_, key_, measurement_.bytes, std::move(done))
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
      if (measurement_.test == Test::kSendLatency) PostReceive();
      Transfer();
      SpinUntilAtMost(state_->receiving, 0);
    }
    Flush();
  }

  void FollowRounds(uint32_t rounds) {
    if (measurement_.test == Test::kPutBandwidth) return;
    for (uint32_t i = 0; i < rounds && status().ok(); ++i) {
      PostReceive();
      if (measurement_.test == Test::kSendLatency) {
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
  const PerfCase measurement_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
  Region region_;
  Buffer source_;
  Buffer target_;
  RemoteKey key_;
  bool injects_ = false;
};

}  // namespace

absl::StatusOr<double> LeadCase(Context& context, Endpoint peer,
                                const PerfCase& measurement) {
  MeasuringEnd end(context, std::move(peer), measurement);
  const double seconds = end.Lead();
  if (!end.status().ok()) return end.status();
  return seconds;
}

absl::Status FollowCase(Context& context, Endpoint peer,
                        const PerfCase& measurement) {
  MeasuringEnd end(context, std::move(peer), measurement);
  end.Follow();
  return end.status();
}

}  // namespace faultline::perf
