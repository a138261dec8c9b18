// How ranks find each other. Each dials rank 0 and says where it listens; rank
// 0 sends out the list; each then dials the ranks below its own.
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "transport/group/members.h"

namespace faultline::internal {
namespace {

// Then the sender's rank, the group's size and the sender's port.
constexpr absl::string_view kGreetingVersion = "faultline-group/1";
constexpr size_t kMostRanksNamed = 16;

absl::string_view HostOf(absl::string_view address) {
  return address.substr(0, address.rfind(':'));
}

std::string FreePortBeside(absl::string_view root) {
  const absl::string_view host = HostOf(root);
  if (absl::StartsWith(host, "127.") || host == "[::1]")
    return absl::StrCat(host, ":0");
  return absl::StartsWith(host, "[") ? "[::]:0" : "0.0.0.0:0";
}

class Joining {
 public:
  explicit Joining(Members& members)
      : members_(members),
        context_(members.context()),
        options_(members.options()),
        addresses_(options_.size) {}

  absl::Status Run() {
    const absl::StatusOr<std::string> root =
        context_.backend().platform->Resolve(options_.root_address);
    if (!root.ok()) return root.status();
    const absl::StatusOr<std::string> listening =
        context_.Listen(options_.rank == 0 ? *root : FreePortBeside(*root),
                        [self = std::weak_ptr(self_)](Endpoint endpoint) {
                          // A handshake can end after joining has.
                          if (self.expired()) return endpoint.Close();
                          (*self.lock())->Admit(std::move(endpoint));
                        });
    if (!listening.ok()) return listening.status();
    const absl::Cleanup stop = [this] { context_.StopListening(); };
    if (options_.rank == 0) return RunRoot();

    greeting_ =
        absl::StrCat(kGreetingVersion, " ", options_.rank, " ", options_.size,
                     " ", listening->substr(listening->rfind(':') + 1));
    if (absl::Status dialled = Dial(0, {*root}); !dialled.ok()) return dialled;
    const auto list = members_.ReceiveList();
    if (!list.ok()) return list.status();
    const absl::Status status =
        Dial(1, {list->begin() + 1, list->begin() + options_.rank});
    return status.ok() ? AwaitHigherRanks() : status;
  }

 private:
  // A rank whose first attempt died half way dials again, and takes the place
  // of its earlier endpoint.
  void Admit(Endpoint endpoint) {
    const std::vector<absl::string_view> words =
        absl::StrSplit(endpoint.info().greeting, ' ');
    int rank = 0;
    int size = 0;
    uint32_t port = 0;
    if (words.size() != 4 || words[0] != kGreetingVersion ||
        !absl::SimpleAtoi(words[1], &rank) ||
        !absl::SimpleAtoi(words[2], &size) ||
        !absl::SimpleAtoi(words[3], &port)) {
      endpoint.Close();
      return;
    }
    if (size != options_.size || rank <= options_.rank || rank >= size) {
      stranger_ = absl::StrCat("; ", endpoint.info().peer_address,
                               " said that it is rank ", rank, " of ", size,
                               ", and was turned away");
      endpoint.Close();
      return;
    }
    members_.endpoint(rank).Close();
    members_.Add(rank, endpoint);
    addresses_[rank] =
        absl::StrCat(HostOf(endpoint.info().peer_address), ":", port);
  }

  absl::Status RunRoot() {
    if (absl::Status all = AwaitHigherRanks(); !all.ok()) return all;
    return members_.SendList(addresses_,
                             "the ranks to take the list of addresses");
  }

  // Connects to the ranks from `first` on.
  absl::Status Dial(int first, std::vector<std::string> addresses) {
    if (addresses.empty()) return absl::OkStatus();
    const auto results =
        std::make_shared<std::optional<std::vector<PeerResult>>>();
    context_.ConnectMany(
        std::move(addresses),
        {.timeout = options_.timeout, .greeting = greeting_},
        [results](std::vector<PeerResult> peers, const absl::Status&) {
          *results = std::move(peers);
        });
    absl::Status status = members_.TryUntil(
        [&] { return results->has_value(); }, absl::InfiniteDuration());
    if (!status.ok()) return status;
    int rank = first;
    std::optional<int> lost;
    for (const PeerResult& peer : **results) {
      if (peer.status.ok()) members_.Add(rank, context_.Find(peer.endpoint));
      if (!members_.Has(rank) && !lost) {
        lost = rank;
        status = peer.status.ok() ? absl::UnavailableError("it has left")
                                  : peer.status;
      }
      ++rank;
    }
    return lost ? members_.Lose(*lost, status) : absl::OkStatus();
  }

  absl::Status AwaitHigherRanks() {
    int next = options_.rank + 1;
    const absl::Status waited = members_.TryUntil(
        [&] {
          while (next < options_.size && members_.Has(next)) ++next;
          return next == options_.size;
        },
        options_.timeout);
    if (waited.ok()) return waited;
    std::vector<int> absent;
    for (; next < options_.size && absent.size() < kMostRanksNamed; ++next) {
      if (!members_.Has(next)) absent.push_back(next);
    }
    return members_.Fail(absl::UnavailableError(
        absl::StrCat("rank ", absl::StrJoin(absent, ", rank "),
                     absent.size() == 1 ? " is" : " are",
                     " lost: no connection to rank ", options_.rank, " within ",
                     absl::FormatDuration(options_.timeout), stranger_)));
  }

  Members& members_;
  Context& context_;
  const GroupOptions& options_;
  std::vector<std::string> addresses_;  // Read only by rank 0.
  std::string greeting_;
  std::string stranger_;
  const std::shared_ptr<Joining*> self_ = std::make_shared<Joining*>(this);
};

}  // namespace

absl::Status Bootstrap(Members& members) { return Joining(members).Run(); }

}  // namespace faultline::internal
