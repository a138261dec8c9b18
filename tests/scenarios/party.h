// One end of a two-ended scenario, on any backend. It keeps a ledger of the
// operations that it starts, and checks what the transport promises of each.
#ifndef FAULTLINE_TESTS_SCENARIOS_PARTY_H_
#define FAULTLINE_TESTS_SCENARIOS_PARTY_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "transport/transport.h"

namespace faultline::scenarios {

// Bytes that differ with `seed` and with their position.
std::string Pattern(uint64_t seed, size_t size);

// An operation in the ledger.
struct Job {
  // "send of X" is paired with the other party's "receive of X".
  std::string name;
  ConstBuffer memory;
  bool accepted = false;
  std::optional<Completion> result;
  bool released = false;
  // Checks the result, if that is "done".
  std::function<void(const Completion&)> check;
};

// After its first failure a party starts nothing more, so a scenario can be
// written as if none happened. Broken promises are GoogleTest failures.
class Party {
 public:
  using Starter =
      absl::FunctionRef<absl::Status(Callback&&, const OperationOptions&)>;
  // What only a simulator can tell. Either may be null.
  struct Oracle {
    // How a NIC could still reach the memory, in words; empty if none could.
    std::function<std::string(ConstBuffer memory)> reach;
    // Whether the peer has given up but cannot stop its QPs. They then answer
    // keepalives, so only a timeout of the user's can end a wait.
    std::function<bool()> peer_is_undead;
  };

  Party(Backend backend, ContextOptions options, Oracle oracle = {});
  ~Party();

  // Both open the context if need be, and forget an earlier failure.
  bool Accept(absl::string_view address);
  bool Connect(absl::string_view address);
  // Closes the endpoint, gracefully unless something has failed.
  void HangUp();
  // If that succeeds, every job must have its result and its buffers, and the
  // context is destroyed.
  absl::Status Close();

  Context& context() { return *context_; }
  Endpoint& peer() { return peer_; }
  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  // Returns ok(), after keeping `status` if it is the first failure.
  bool Note(const absl::Status& status);
  const std::deque<Job>& jobs() const { return jobs_; }
  // As Oracle::reach; always empty on hardware.
  std::string Reaches(ConstBuffer memory) const {
    return oracle_.reach && memory.size() > 0 ? oracle_.reach(memory) : "";
  }

  // Memory that lasts as long as the party, and is aligned for atomics.
  absl::Span<char> Allocate(absl::string_view contents);
  absl::Span<char> Allocate(size_t size);
  // An empty region after a failure.
  Region& Register(absl::Span<char> memory, const RegionOptions& options = {});

  // Calls `start` until it is accepted.
  Job& Start(std::string name, ConstBuffer memory, Starter start,
             OperationOptions options = {});
  // The same for an operation with no callback.
  void Inject(absl::FunctionRef<absl::Status()> start);
  // Messages whose bytes are Pattern(tag, size), from and to the peer.
  Job& Send(uint64_t tag, size_t size, OperationOptions options = {});
  Job& Receive(uint64_t tag, size_t size, OperationOptions options = {});
  // Makes `job` check that it received that message into `memory`.
  void ExpectMessage(Job& job, absl::Span<const char> memory, uint64_t tag);
  // A key that travels in a message.
  void SendKey(const Region& region);
  RemoteKey ReceiveKey();
  // Returns when both parties have called it.
  bool Meet();

  // These wait, and return ok().
  bool Until(absl::FunctionRef<bool()> condition);
  bool Ends(Job& job, absl::StatusCode expected);
  bool Done(Job& job) { return Ends(job, absl::StatusCode::kOk); }
  // Every job that Ends has not been asked about must be done.
  bool AllDone();

 private:
  bool Open();
  bool PeerHasEnded() const;
  // Runs until `condition`, which must come.
  absl::Status Expect(absl::FunctionRef<bool()> condition,
                      absl::string_view otherwise);
  void OnResult(Job& job, const Completion& result);
  void OnRelease(Job& job);

  Backend backend_;
  ContextOptions options_;
  Oracle oracle_;
  absl::Status status_;
  bool closing_ = false;
  uint32_t meetings_ = 0;
  std::deque<std::vector<char>> memory_;
  std::deque<Job> jobs_;
  std::vector<Job*> unchecked_;
  std::deque<Region> regions_;
  std::optional<Endpoint> accepted_;
  Endpoint peer_;
  std::unique_ptr<Context> context_;
};

// A message whose sender was told "failed" must not have been received.
void ExpectConsistentOutcomes(const Party& one, const Party& other);

}  // namespace faultline::scenarios

#endif  // FAULTLINE_TESTS_SCENARIOS_PARTY_H_
