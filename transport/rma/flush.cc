// A flush is a marker behind the work of each lane, a barrier behind the
// injected messages that go by rendezvous, and a count of those.
#include <cassert>
#include <utility>

#include "transport/rma/rma.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

// Until it is concluded, a flush counts its markers in `size` and keeps their
// first error in its result.
void CountMarker(ContextCore& core, Operation* flush,
                 const absl::Status& status) {
  assert(flush->size > 0);
  flush->result.status.Update(status);
  if (--flush->size > 0) return;
  const Outcome outcome =
      flush->result.status.ok() ? Outcome::kDone : Outcome::kUnknown;
  core.operations.Conclude(flush, flush->result.status, outcome);
}

Operation* NewMarker(ContextCore& core, Operation* flush,
                     const OperationOptions& options) {
  ++flush->size;
  Operation* marker = core.operations.New();
  core.operations.Accept(
      *marker,
      [&core, flush](const Completion& completion) {
        CountMarker(core, flush, completion.status);
      },
      {.timeout = options.timeout}, core.own_counters);
  return marker;
}

// On a connection that has failed a marker is never posted, and fails with it.
void MarkLanes(ContextCore& core, Channel& channel, Operation* flush,
               const OperationOptions& options) {
  constexpr unsigned kUsersWork =
      LaneOptions::kBarrier | LaneOptions::kRegular | LaneOptions::kSync;
  if (channel.said_goodbye()) return;
  Sender& sender = channel.sender();
  for (const std::unique_ptr<Lane>& lane : channel.lanes()) {
    if ((lane->shape.purposes & kUsersWork) != 0 &&
        (lane->sends.has_unconfirmed() || !lane->trusts_sends)) {
      sender.SubmitMarker(*lane, NewMarker(core, flush, options));
    }
  }
  if (!sender.barriers().empty()) {
    sender.barriers().AddBarrier(NewMarker(core, flush, options));
  }
}

}  // namespace

absl::Status StartFlush(ContextCore& core, Peer& peer, Callback&& done,
                        const OperationOptions& options) {
  if (!done) return absl::InvalidArgumentError("a flush needs a callback");
  const bool everyone = peer.id == EndpointId{};
  if (core.closed || (!everyone && !peer.is_self && peer.sending == nullptr)) {
    return core.NotReady(peer);
  }
  Operation* flush = core.operations.New();
  // The peer's counters may be gone before the last marker is reported.
  core.operations.Accept(*flush, std::move(done),
                         {.on_release = options.on_release}, core.own_counters);
  flush->size = 1;
  absl::Status lost = std::exchange(everyone ? core.lost : peer.lost, {});
  if (everyone) {
    for (Channel* channel : core.channels) {
      if (channel->peer().channel == channel && channel->peer().root == nullptr)
        MarkLanes(core, *channel, flush, options);
    }
  } else if (peer.sending != nullptr) {
    MarkLanes(core, *peer.sending, flush, options);
  }
  if (core.rails != nullptr) {
    core.rails->HoldUpFlush(peer,
                            [&] { return NewMarker(core, flush, options); });
  }
  CountMarker(core, flush,
              Annotate(lost, "an injected operation may have been lost"));
  return absl::OkStatus();
}

}  // namespace faultline::internal
