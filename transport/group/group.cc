#include "transport/group.h"

#include <array>
#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "transport/group/members.h"

namespace faultline {
namespace {

constexpr int kMaxRanks = 65536;

struct LauncherVariables {
  const char* rank;
  const char* size;
};

// Slurm's come last: they are also set for an mpirun inside an allocation.
constexpr std::array kLaunchers = {
    LauncherVariables{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    LauncherVariables{"PMI_RANK", "PMI_SIZE"},
    LauncherVariables{"SLURM_PROCID", "SLURM_NTASKS"},
};

absl::Status TooMuchToGather(size_t bytes) {
  return absl::InvalidArgumentError(absl::StrCat(
      "an allgather of ", bytes, " bytes is above the limit of 64 MiB"));
}

absl::StatusOr<std::vector<std::string>> GatherAtRoot(
    internal::Members& members, absl::string_view mine) {
  const GroupOptions& options = members.options();
  std::vector<std::string> all = {std::string(mine)};
  size_t total = mine.size();
  for (int rank = 1; rank < options.size; ++rank) {
    absl::StatusOr<std::string> theirs = members.Receive(rank, options.timeout);
    if (!theirs.ok()) return theirs.status();
    total += theirs->size();
    if (total > internal::kMaxGroupMessageBytes)
      return members.Fail(TooMuchToGather(total));
    all.push_back(*std::move(theirs));
  }
  absl::Status status = members.SendList(all, "the ranks to take an allgather");
  if (!status.ok()) return status;
  return all;
}

}  // namespace

absl::Status ReadRankFromEnvironment(GroupOptions& options) {
  for (const LauncherVariables& names : kLaunchers) {
    const char* const rank = std::getenv(names.rank);
    const char* const size = std::getenv(names.size);
    if (rank == nullptr || size == nullptr) continue;
    if (absl::SimpleAtoi(rank, &options.rank) &&
        absl::SimpleAtoi(size, &options.size))
      return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat(names.rank, "='", rank, "' and ", names.size, "='", size,
                     "' are not both numbers"));
  }
  return absl::NotFoundError(
      "the environment gives no rank: start this with mpirun or srun, or set "
      "PMI_RANK and PMI_SIZE");
}

absl::StatusOr<Group> Group::Join(Context& context,
                                  const GroupOptions& options) {
  if (options.size < 1 || options.size > kMaxRanks || options.rank < 0 ||
      options.rank >= options.size) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", options.rank, " of ", options.size,
                     ": size must be from 1 to ", kMaxRanks,
                     ", and rank from 0 to size - 1"));
  }
  Group group(std::make_shared<internal::Members>(context, options));
  absl::Status status = internal::Bootstrap(*group.members_);
  if (status.ok()) status = group.Barrier();
  if (!status.ok()) return status;
  return group;
}

Group::Group(std::shared_ptr<internal::Members> members)
    : members_(std::move(members)) {}
Group::Group(Group&& other) noexcept = default;
Group& Group::operator=(Group&& other) noexcept = default;
Group::~Group() = default;

int Group::rank() const { return members_->options().rank; }
int Group::size() const { return members_->options().size; }
Endpoint Group::endpoint(int rank) const { return members_->endpoint(rank); }

// A dissemination barrier: after the step of distance d, a rank has heard,
// directly or not, from the 2d - 1 ranks before it.
absl::Status Group::Barrier() {
  absl::Status status = members_->Finish("earlier messages");
  for (int distance = 1; status.ok() && distance < size(); distance *= 2) {
    const int to = (rank() + distance) % size();
    const int from = (rank() + size() - distance) % size();
    status = members_->Start(from, [&](Callback&& done) {
      return endpoint(from).ExpectSignal(distance, std::move(done)).status();
    });
    if (status.ok())
      status = members_->Start(to, [&](Callback&& done) {
        return endpoint(to).Signal(distance, std::move(done));
      });
    if (status.ok())
      status = members_->Finish(absl::StrCat("rank ", from, " at a barrier"));
  }
  return status;
}

absl::StatusOr<std::vector<std::string>> Group::AllGather(
    absl::string_view mine) {
  if (mine.size() > internal::kMaxGroupMessageBytes)
    return members_->Fail(TooMuchToGather(mine.size()));
  if (rank() == 0) return GatherAtRoot(*members_, mine);
  if (absl::Status sent =
          members_->StartSend(0, std::make_shared<const std::string>(mine));
      !sent.ok())
    return sent;
  return members_->ReceiveList();
}

absl::Status Group::RunUntil(absl::FunctionRef<bool()> done,
                             absl::string_view what) {
  return members_->RunUntil(done, what);
}

absl::Status Group::Fail(int peer, const absl::Status& cause) {
  return members_->Lose(peer, cause);
}

}  // namespace faultline
