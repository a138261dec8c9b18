// A flush is a marker behind the work of each lane, and a count of those.
#include <utility>

#include "transport/rma/rma.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

// Until it is concluded, a flush counts its markers in `size` and keeps their
// first error in its result.
void CountMarker(Core& core, Operation* flush, const absl::Status& status) {
  flush->result.status.Update(status);
  if (--flush->size > 0) return;
  const Outcome outcome =
      flush->result.status.ok() ? Outcome::kDone : Outcome::kUnknown;
  core.operations.Conclude(flush, flush->result.status, outcome);
}

void MarkLanes(Core& core, Channel& channel, Operation* flush,
               const OperationOptions& options) {
  constexpr unsigned kUsersWork =
      LaneOptions::kBarrier | LaneOptions::kRegular | LaneOptions::kSync;
  for (const std::unique_ptr<Lane>& lane : channel.lanes()) {
    if ((lane->shape.purposes & kUsersWork) == 0 ||
        !lane->sends.has_unconfirmed()) {
      continue;
    }
    ++flush->size;
    Operation* marker = core.operations.New();
    core.operations.Accept(
        *marker,
        [&core, flush](const Completion& completion) {
          CountMarker(core, flush, completion.status);
        },
        {.timeout = options.timeout}, core.own_counters);
    channel.SubmitMarker(*lane, marker);
  }
}

}  // namespace

absl::Status StartFlush(Core& core, Peer& peer, Callback&& done,
                        const OperationOptions& options) {
  if (!done) return absl::InvalidArgumentError("a flush needs a callback");
  const bool everyone = peer.id == EndpointId{};
  if (peer.ended || (!everyone && !peer.is_self && peer.sending == nullptr)) {
    return core.NotReady(peer);
  }
  Operation* flush = core.operations.New();
  // The peer's counters may be gone before the last marker is reported.
  core.operations.Accept(*flush, std::move(done),
                         {.on_release = options.on_release}, core.own_counters);
  flush->size = 1;
  absl::Status lost = std::exchange(everyone ? core.lost : peer.lost, {});
  if (everyone) {
    for (Channel* channel = core.channels.front(); channel != nullptr;
         channel = core.channels.Next(channel)) {
      if (channel->peer().channel != channel) continue;
      if (channel->running()) {
        MarkLanes(core, *channel, flush, options);
      } else {
        lost.Update(absl::UnavailableError("a connection has just failed"));
      }
    }
  } else if (peer.sending != nullptr) {
    MarkLanes(core, *peer.sending, flush, options);
  }
  CountMarker(core, flush,
              Annotate(lost, "an injected operation may have been lost"));
  return absl::OkStatus();
}

}  // namespace faultline::internal
