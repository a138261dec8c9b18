// A fixed set of ranks, each connected to every other.
#ifndef FAULTLINE_TRANSPORT_GROUP_H_
#define FAULTLINE_TRANSPORT_GROUP_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "transport.h"

namespace faultline {
namespace internal {
class Members;
}  // namespace internal

struct GroupOptions {
  int rank = 0;
  int size = 1;  // At most 65536.
  // Where rank 0 listens. The others listen on a free port: on loopback if this
  // is, and otherwise on every interface.
  std::string root_address;
  // For each stage of joining, and for each wait after that. Keep it above the
  // time that keepalive takes, so that a dead rank is named, not its neighbour.
  absl::Duration timeout = absl::Seconds(30);
};

// Sets `rank` and `size` from what Open MPI's mpirun, a PMI launcher or Slurm
// leaves in the environment.
absl::Status ReadRankFromEnvironment(GroupOptions& options);

// For the owner of the context, which must outlive the group, and must not
// listen or hold another group. Calls block, making progress meanwhile.
//
// A group does not survive the loss of a rank. Whoever notices tells the rest,
// so that all report the same cause: "rank 3 is lost: ...". Every later call
// returns that. Endpoints stay open until they or the context are closed.
class Group {
 public:
  static absl::StatusOr<Group> Join(Context& context,
                                    const GroupOptions& options);
  Group(Group&& other) noexcept;
  Group& operator=(Group&& other) noexcept;
  ~Group();

  int rank() const;
  int size() const;
  // Context::self() for this rank; no endpoint for one that does not exist.
  Endpoint endpoint(int rank) const;

  // Every rank must call these two, in the same order. Barrier uses the
  // endpoints' signals, so none of yours may be outstanding.
  absl::Status Barrier();
  // Each rank's bytes, by rank. Together they may be up to 64 MiB.
  absl::StatusOr<std::vector<std::string>> AllGather(absl::string_view mine);

  // Context::RunUntil that also ends when the group fails. `what` completes
  // "gave up waiting for ...".
  absl::Status RunUntil(absl::FunctionRef<bool()> done, absl::string_view what);
  // Fails the group because an operation with rank `peer` did. Returns the
  // group's first cause, which may be an earlier one.
  absl::Status Fail(int peer, const absl::Status& cause);

 private:
  explicit Group(std::shared_ptr<internal::Members> members);

  std::shared_ptr<internal::Members> members_;
};

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_GROUP_H_
