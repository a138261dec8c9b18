#include "transport/channel/core.h"

#include <utility>

#include "transport/operation.h"
#include "transport/verbs/verb_status.h"

namespace faultline {
namespace {

constexpr absl::string_view kTryAgainMessage = "try again after progress";

}  // namespace

const OperationOptions kDefaultOptions;

bool IsTryAgain(const absl::Status& status) {
  return absl::IsResourceExhausted(status) &&
         status.message() == kTryAgainMessage;
}

namespace internal {

uint64_t LaneDirectory::Add(Lane* lane) {
  if (free_slots_.empty()) {
    free_slots_.push_back(entries_.size());
    entries_.push_back({entries_.size(), nullptr});
    free_slots_.reserve(entries_.capacity());
  }
  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  const uint32_t generation = entries_[slot].owner / WorkId::kSlots + 1;
  entries_[slot] = {WorkId(generation, slot, WorkId::kSend, 0).owner(), lane};
  return entries_[slot].owner;
}

void LaneDirectory::Remove(uint64_t owner) {
  entries_[owner % WorkId::kSlots].lane = nullptr;
  free_slots_.push_back(owner % WorkId::kSlots);
}

Core::Core(const Backend& backend, const DataPathOptions& options,
           MemoryRegistry::Defer defer)
    : backend(backend),
      present_process(backend.platform->ProcessGeneration()),
      own_process(present_process),
      options(options),
      layout(options),
      memory(backend, options.registration_cache_bytes, std::move(defer)),
      operations(*backend.platform, options.release_grace),
      try_again(absl::ResourceExhaustedError(kTryAgainMessage)) {}

absl::Status Core::TryAgain(Peer& peer) const {
  peer.counters->try_agains.Add();
  return try_again;
}

absl::Status Core::NotReady(Peer& peer) const {
  const EndpointState state = peer.info.state;
  if (peer.is_self && !peer.ended) {
    return absl::UnimplementedError(
        "self() takes only tagged and active messages in host memory");
  }
  if (state == EndpointState::kFailed) {
    return Annotate(peer.info.status, "the endpoint has failed");
  }
  if (peer.closed_here || peer.ended || state == EndpointState::kClosing) {
    return absl::FailedPreconditionError(
        peer.closed_here ? "the endpoint was closed here"
                         : "the endpoint is closed, or closing");
  }
  return TryAgain(peer);
}

}  // namespace internal
}  // namespace faultline
