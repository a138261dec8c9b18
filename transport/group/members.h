// A group's endpoints, its private messages, and its first cause of failure.
#ifndef FAULTLINE_TRANSPORT_GROUP_MEMBERS_H_
#define FAULTLINE_TRANSPORT_GROUP_MEMBERS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "transport/group.h"

namespace faultline::internal {

inline constexpr size_t kMaxGroupMessageBytes = size_t{64} << 20;

// Always in a shared_ptr: callbacks that outlive it hold a weak one.
class Members : public std::enable_shared_from_this<Members> {
 public:
  Members(Context& context, GroupOptions options);
  Members(const Members&) = delete;
  Members& operator=(const Members&) = delete;
  ~Members();

  Context& context() const { return context_; }
  const GroupOptions& options() const { return options_; }
  Endpoint endpoint(int rank) const;
  bool Has(int rank) const { return endpoint(rank).id() != EndpointId{}; }
  void Add(int rank, const Endpoint& endpoint);

  // The calls below return the group's first cause once there is one, and have
  // by then passed it on to the other ranks.

  // Runs until `done`; kDeadlineExceeded, with the group intact, if `timeout`
  // passes first.
  absl::Status TryUntil(absl::FunctionRef<bool()> done, absl::Duration timeout);
  absl::Status RunUntil(absl::FunctionRef<bool()> done, absl::string_view what);
  absl::Status Fail(absl::Status cause);
  absl::Status Lose(int rank, const absl::Status& cause);

  // Starts an operation with `rank`, whose failure fails the group.
  absl::Status Start(int rank,
                     absl::FunctionRef<absl::Status(Callback&&)> start);
  // Waits for everything started.
  absl::Status Finish(absl::string_view what);

  absl::Status StartSend(int rank, std::shared_ptr<const std::string> bytes);
  absl::StatusOr<std::string> Receive(int rank, absl::Duration timeout);
  // Rank 0 sends one item for each rank to all the others, and waits for
  // `what`.
  absl::Status SendList(const std::vector<std::string>& items,
                        absl::string_view what);
  absl::StatusOr<std::vector<std::string>> ReceiveList();

 private:
  void Suspect(int rank, const absl::Status& cause);
  // Private options that keep `bytes` until the operation's release.
  OperationOptions PrivateFor(std::shared_ptr<const std::string> bytes) const;
  void TakeNotice();
  bool troubled() {
    return !failure_.ok() || !suspicion_.ok() || ProbeNotice();
  }
  std::optional<Envelope> ProbeNotice();
  void SendNotices();

  Context& context_;
  const GroupOptions options_;
  std::vector<Endpoint> endpoints_;
  absl::flat_hash_map<EndpointId, int> ranks_;
  uint64_t watch_ = 0;
  int outstanding_ = 0;
  // What this rank saw by itself. A notice from another rank outranks it: a
  // peer that leaves because of a dead rank is not the cause.
  absl::Status suspicion_;
  absl::Status failure_;
};

// Connects every rank to every other.
absl::Status Bootstrap(Members& members);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_GROUP_MEMBERS_H_
