#include "transport/rails/fences.h"

#include <algorithm>

namespace faultline::internal {
namespace {

// For connections that keep coming up, and never carry the answer.
constexpr int kMostFenceTries = 16;

bool IsExposedConnection(const Channel& channel, uint64_t peer_instance,
                         uint64_t epoch) {
  return channel.exposed() && channel.terms().epoch == epoch &&
         channel.terms().peer_instance == peer_instance;
}

}  // namespace

void FenceRequests::Tell(const std::shared_ptr<Route>& route) {
  if (!route->fenced && std::ranges::count(wanted_, route, &Wanted::route) == 0)
    wanted_.push_back({route});
}

void FenceRequests::Add(const std::shared_ptr<Route>& route) {
  Tell(route);
  for (Wanted& wanted : wanted_) {
    // Asks afresh, so that the peer has its whole time.
    if (wanted.route == route && !wanted.is_awaited) wanted = {route, true};
  }
}

void FenceRequests::OnFenced(uint64_t epoch) {
  std::erase_if(wanted_, [epoch](const Wanted& wanted) {
    return wanted.route->fenced = wanted.route->epoch == epoch;
  });
}

absl::Time FenceRequests::Send(
    ContextCore& core, absl::Span<const std::shared_ptr<Route>> routes) {
  for (Wanted& wanted : wanted_) {
    std::erase_if(wanted.asked_over, [](const auto& route) {
      return route->channel() == nullptr;
    });
    if (wanted.asked_over.empty()) wanted.due = absl::InfiniteFuture();
    for (const std::shared_ptr<Route>& route : routes) {
      Channel* const channel = route->channel();
      if (channel == nullptr || route->leads_to != wanted.route->leads_to ||
          std::ranges::count(wanted.asked_over, route) != 0) {
        continue;
      }
      channel->sender().controls().Add(core.operations.New(), WireKind::kFence,
                                       wanted.route->epoch, {});
      if (wanted.asked_over.empty()) {
        wanted.due = core.backend.platform->Now();
        if (++wanted.tries <= kMostFenceTries)
          wanted.due += core.options.stall_timeout;
      }
      wanted.asked_over.push_back(route);
    }
  }
  return deadline();
}

absl::Time FenceRequests::deadline() const {
  absl::Time first = absl::InfiniteFuture();
  for (const Wanted& wanted : wanted_) {
    if (wanted.is_awaited) first = std::min(first, wanted.due);
  }
  return first;
}

void FenceService::OnRequest(Channel& carrier, uint64_t epoch) {
  const Owed owed = {epoch, carrier.terms().peer_instance,
                     carrier.peer().shared_from_this()};
  for (Channel* channel : carrier.core().channels) {
    if (!IsExposedConnection(*channel, owed.peer_instance, epoch)) continue;
    channel->Fail(absl::AbortedError("the peer has given this connection up"),
                  FaultSide::kPeer);
  }
  if (std::ranges::count(owed_, owed) == 0) owed_.push_back(owed);
  Answer(carrier.core());
}

void FenceService::Answer(ContextCore& core) {
  std::erase_if(owed_, [&](const Owed& owed) {
    Channel* const carrier = owed.carrier->channel;
    if (carrier == nullptr || !carrier->answers_rts() ||
        carrier->terms().peer_instance != owed.peer_instance)
      return true;
    for (const Channel* channel : core.channels) {
      if (IsExposedConnection(*channel, owed.peer_instance, owed.epoch))
        return false;
    }
    carrier->sender().controls().Add(core.operations.New(), WireKind::kFenced,
                                     owed.epoch, {});
    return true;
  });
}

}  // namespace faultline::internal
