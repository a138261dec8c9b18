// Writes a history by hand, for the model's tests: two hosts with one
// connection, on which host 0 sends and host 1 receives and owns a region.
#ifndef FAULTLINE_TESTS_WORKLOADS_TEST_SCENE_H_
#define FAULTLINE_TESTS_WORKLOADS_TEST_SCENE_H_

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/workloads/model.h"
#include "tests/workloads/payload.h"

namespace faultline::workloads {

// Host K has end K.
class Scene : public ::testing::Test {
 protected:
  static constexpr size_t kRegionBytes = 64;
  static constexpr EndpointId kId{1};

  Scene() {
    workload_.hosts.resize(2);
    workload_.links.resize(1);
    history_.hosts.resize(2);
    history_.sessions.push_back({{0, 1}});
    for (const int host : {0, 1}) {
      history_.ends.push_back({.host = host, .id = kId, .session = 0});
      Become(host, EndpointState::kReady);
    }
    history_.regions.push_back({.host = 1, .size = kRegionBytes});
    memory_.replace(0, kAtomicBytes, kAtomicBytes, '\0');
    history_.keys.push_back({0, history_.Next(), "first"});
  }

  void Become(int end, EndpointState state, uint32_t generation = 1) {
    history_.ends[end].changes.push_back({history_.Next(), state, generation});
  }
  void Disturb() { history_.hosts[0].disturbance.any = true; }

  Operation& Start(Operation op) {
    op.id = static_cast<int>(history_.operations.size());
    op.queued = op.started = history_.Next();
    return history_.operations.emplace_back(op);
  }
  Operation& Finish(Operation& op, absl::Status status = absl::OkStatus(),
                    Outcome outcome = Outcome::kFailed) {
    ++op.results;
    op.ended = history_.Next();
    op.result.status = status;
    op.result.outcome = status.ok() ? Outcome::kDone : outcome;
    return op;
  }
  Operation& Lose(Operation& op, Outcome outcome = Outcome::kUnknown) {
    return Finish(op, absl::DataLossError("lost"), outcome);
  }

  Operation& Send(size_t size = 8) { return Start({.end = 0, .size = size}); }
  Operation& Receive() {
    return Start(
        {.action = Action::kReceive, .host = 1, .end = 1, .size = 999});
  }
  Operation& Deliver(const Operation& send, Operation& receive) {
    receive.result = {.source = kId, .tag = send.tag, .length = send.size};
    receive.digest = Digest::Of(MessageBytes(send.id, send.size));
    return Finish(receive);
  }
  Operation& Flush() { return Start({.action = Action::kFlush, .end = 0}); }

  Operation& Put(uint32_t generation = 1) {
    return Start({.action = Action::kPut,
                  .end = 0,
                  .generation = generation,
                  .size = 16,
                  .key = 0,
                  .offset = kAtomicBytes});
  }
  Operation& Land(Operation& put) {
    Noise(put.id, put.size).copy(memory_.data() + put.offset, put.size);
    return put;
  }
  void SetWord(size_t offset, uint64_t value) {
    std::memcpy(memory_.data() + offset, &value, sizeof value);
  }
  void Sight() {
    const Tick now = history_.Next();
    history_.sightings.push_back({0, 0, memory_, now, now});
  }

  Call& Begin(Action action, int subject = kNone) {
    return history_.calls.emplace_back(Call{.action = action,
                                            .host = 1,
                                            .subject = subject,
                                            .started = history_.Next(),
                                            .returned = history_.Next()});
  }
  void Reply(Call& call, absl::Status status = absl::OkStatus()) {
    call.replies.push_back({history_.Next(), status});
  }
  void CloseContext() {
    Call& call = Begin(Action::kCloseContext);
    Reply(call);
    history_.hosts[1].closing = call.started;
    history_.hosts[1].closed = call.succeeded();
  }

  void Settle() { history_.settled = history_.Next(); }
  void Drain() {
    history_.hosts[0].drained = history_.hosts[1].drained = true;
    history_.drained = history_.Next();
  }

  std::vector<std::string> Verdict() const {
    std::vector<std::string> verdict;
    for (const Violation& violation : Check(workload_, history_)) {
      verdict.push_back(
          absl::StrCat(NameOf(violation.promise), ": ", violation.what));
    }
    return verdict;
  }
  static auto Kept() { return ::testing::IsEmpty(); }
  static auto Breaks(Promise promise, const std::string& words) {
    return ::testing::Contains(
        ::testing::AllOf(::testing::StartsWith(std::string(NameOf(promise))),
                         ::testing::HasSubstr(words)));
  }

  Workload workload_;
  History history_;
  std::string memory_{Noise(0, kRegionBytes)};
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_TEST_SCENE_H_
