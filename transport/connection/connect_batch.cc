#include "transport/connection/connect_batch.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace faultline::internal {
namespace {

constexpr size_t kPeersNamedPerCause = 8;
constexpr size_t kCausesNamed = 8;
// Lets an endpoint with the same deadline give its own, better, reason first.
constexpr absl::Duration kBatchGrace = absl::Milliseconds(1);

struct LikeFailures {
  std::string kind;
  std::string example;
  std::vector<absl::string_view> peers;
};

std::string WithoutPeer(const PeerResult& result) {
  const absl::string_view message =
      absl::StripPrefix(result.status.message(),
                        absl::StrCat("connecting to ", result.address, ": "));
  if (result.address.empty()) return std::string(message);
  return absl::StrReplaceAll(message, {{result.address, "the peer"}});
}

}  // namespace

absl::Status Summarize(absl::Span<const PeerResult> results) {
  std::vector<LikeFailures> causes;
  absl::Status first;
  size_t failed = 0;
  for (const PeerResult& result : results) {
    if (result.status.ok()) continue;
    first.Update(result.status);
    ++failed;
    // Causes that differ only in their numbers (GIDs, QPs) are of one kind.
    const std::string message = WithoutPeer(result);
    std::string kind = message;
    std::erase_if(kind, absl::ascii_isdigit);
    auto cause = std::ranges::find(causes, kind, &LikeFailures::kind);
    if (cause == causes.end()) {
      if (causes.size() == kCausesNamed) continue;
      cause = causes.insert(cause, {std::move(kind), message, {}});
    }
    cause->peers.push_back(result.address);
  }
  if (failed == 0) return absl::OkStatus();

  std::string summary =
      absl::StrCat(failed, " of ", results.size(), " peers failed to connect");
  for (const LikeFailures& cause : causes) {
    absl::StrAppend(
        &summary, "; ", cause.peers.size(), " (",
        absl::StrJoin(
            absl::MakeSpan(cause.peers).subspan(0, kPeersNamedPerCause), ", "),
        cause.peers.size() > kPeersNamedPerCause ? ", ...): " : "): ",
        cause.example);
  }
  return absl::Status(first.code(), summary);
}

void ConnectBatch::Add(std::string address, const std::string& greeting) {
  const size_t index = results_.size();
  EndpointControl& endpoint = directory_.Share(address, deadline_, greeting);
  AddRefused(std::move(address),
             absl::DeadlineExceededError("it ran out of time"));
  ++unfinished_;
  endpoint.AddWaiter([weak = weak_from_this(),
                      index](const absl::StatusOr<EndpointId>& outcome) {
    const std::shared_ptr<ConnectBatch> batch = weak.lock();
    if (batch == nullptr) return;
    batch->results_[index].status = outcome.status();
    batch->results_[index].endpoint = outcome.value_or(EndpointId{});
    if (--batch->unfinished_ == 0) batch->Wake();
  });
}

void ConnectBatch::AddRefused(std::string address, absl::Status why) {
  results_.push_back({.address = std::move(address), .status = std::move(why)});
}

void ConnectBatch::Step() {
  if (unfinished_ != 0 && !Reached(deadline_ + kBatchGrace)) return;
  const Done done = std::move(done_);
  done(std::move(results_));
}

}  // namespace faultline::internal
