#include "transport/rails/batch_queue.h"

#include <algorithm>
#include <cassert>
#include <optional>
#include <utility>

#include "transport/device/leak.h"
#include "transport/device/settings.h"
#include "transport/messaging/send.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

// So a batch that itself breaks each connection comes to an end, while one that
// meets the loss of every rail does not.
constexpr size_t kMostLosses = kMaxRails + 4;

Batch& BatchOf(const Operation& operation) {
  assert(operation.stage == Operation::Stage::kBatch);
  return *reinterpret_cast<Batch*>(operation.data);
}

bool WasRefused(const Chunk& chunk) {
  const WorkId refused(chunk.route->peer->refused_id);
  const WorkId last(chunk.last_id);
  return refused.bits() != 0 && refused.owner() == last.owner() &&
         static_cast<uint16_t>(last.sequence() - refused.sequence()) <
             chunk.requests;
}

// Such a key would be refused on every rail. Other batches only shared the QP,
// unless they have that key too.
bool HasRefusedKey(const Chunk& chunk) {
  const Batch& batch = *chunk.batch;
  const auto rkey_of = [&](const Binding& binding) {
    uint64_t address = 0;
    uint32_t rkey = 0;
    return MemoryRegistry::Locate(binding.key, chunk.route->domain, 0, 0,
                                  batch.access(), address, rkey)
               ? std::optional(rkey)
               : std::nullopt;
  };
  std::optional<uint32_t>& refused = chunk.route->peer->refused_rkey;
  if (WasRefused(chunk)) {
    if (batch.bindings.size() == 1) refused = rkey_of(batch.bindings[0]);
    return true;
  }
  return refused && std::ranges::count(batch.bindings, refused, rkey_of) != 0;
}

}  // namespace

BatchQueue::~BatchQueue() {
  *self_ = nullptr;
  for (const Chunk& chunk : chunks_) LeakOnPurpose(chunk.batch);
  while (Batch* batch = batches_.PopFront()) LeakOnPurpose(batch);
}

void BatchQueue::Add(std::unique_ptr<Batch> owned, Operation& operation) {
  Batch& batch = *owned.release();
  batch.operation = &operation;
  operation.stage = Operation::Stage::kBatch;
  operation.data = reinterpret_cast<char*>(&batch);
  operation.peer = &peer_;
  operation.zero_copy = true;
  batches_.PushBack(&batch);
  flushes_ += batch.is_flush ? 1 : 0;
  if (!ended_.ok()) batch.Fail(ended_);
  Reconsider(batch);
}

// Puts it on the list that suits its state.
void BatchQueue::Reconsider(Batch& batch) {
  if (const bool issues = !batch.to_do.empty();
      std::exchange(batch.is_issuing, issues) != issues) {
    issues ? issuing_.PushBack(&batch) : issuing_.Remove(&batch);
  }
  if (batch.to_do.empty() && batch.in_flight == 0 && batch.lost == 0 &&
      !std::exchange(batch.is_settling, true)) {
    settling_.PushBack(&batch);
  }
  wake_();
}

void BatchQueue::TimeOut(Operation& operation) {
  const absl::Status cause =
      absl::DeadlineExceededError("an operation's timeout passed");
  Batch& batch = BatchOf(operation);
  batch.waits_until =
      core_.backend.platform->Now() + core_.options.release_grace;
  batch.Fail(cause);
  for (const Chunk& chunk : chunks_) {
    Channel* const channel = chunk.route->peer->channel;
    if (chunk.batch == &batch && channel != nullptr &&
        chunk.route->peer->connections == chunk.route->connection) {
      channel->Fail(cause, FaultSide::kPeer);
    }
  }
  if (batch.is_notifying && peer_.channel != nullptr)
    peer_.channel->Fail(cause, FaultSide::kPeer);
  Reconsider(batch);
}

void BatchQueue::End(const absl::Status& cause) {
  ended_.Update(cause);
  fences_.Clear();
  for (Batch* batch : batches_) {
    if (!batch->to_do.empty()) batch->Fail(ended_);
    Reconsider(*batch);
  }
}

void BatchQueue::OnPeerReplaced(PeerIdentity successor) {
  fences_.Clear();
  successor_ = successor;
  for (Batch* batch : batches_) {
    batch->Fail(absl::AbortedError(
        "the peer has restarted, or has given its endpoint up"));
    Reconsider(*batch);
  }
}

absl::Time BatchQueue::Advance(Routes routes, bool routes_may_come) {
  TakeBackLost();
  Issue(routes, routes_may_come);
  auto due = std::exchange(settling_, {});
  while (Batch* batch = due.PopFront()) {
    batch->is_settling = false;
    Settle(*batch);
  }
  return std::min(ConcludeOverdue(), fences_.Send(core_, routes));
}

// A batch that has timed out does not wait long for its fences. Its release
// does.
absl::Time BatchQueue::ConcludeOverdue() {
  absl::Time next = absl::InfiniteFuture();
  for (const ChunkRef chunk : lost_) {
    Batch& batch = *chunk->batch;
    if (batch.concluded || batch.in_flight > 0) continue;
    if (core_.backend.platform->Now() < batch.waits_until) {
      next = std::min(next, batch.waits_until);
    } else {
      batch.may_have_landed = true;
      Conclude(batch);
    }
  }
  return next;
}

void BatchQueue::Issue(Routes routes, bool routes_may_come) {
  const auto rails =
      static_cast<size_t>(std::ranges::count_if(routes, &Route::is_rail));
  const auto has_room = [](const std::shared_ptr<Route>& route) {
    return HasRoom(*route);
  };
  // The endpoint's own connection is only for what no rail can carry.
  const Routes preferred = rails == 0 ? routes : routes.last(rails);
  for (Batch* next = issuing_.front(); next != nullptr;) {
    Batch& batch = *std::exchange(next, issuing_.Next(next));
    while (!batch.to_do.empty()) {
      RouteChoice choice = ChooseRoute(core_, batch, routes);
      if (choice.route != nullptr) {
        Post(CutChunk(core_, batch, std::move(choice.route), preferred.size()));
      } else if (choice.refusal.ok() || routes_may_come) {
        break;
      } else {
        batch.Fail(choice.refusal);
      }
    }
    if (batch.to_do.empty()) Reconsider(batch);
    if (std::ranges::none_of(preferred, has_room)) return;
  }
}

void BatchQueue::Post(Chunk cut) {
  const auto chunk = chunks_.insert(chunks_.end(), std::move(cut));
  Batch& batch = *chunk->batch;
  Route& route = *chunk->route;
  ++batch.in_flight;
  ++batch.unreleased;
  route.requests += chunk->requests;
  route.bytes += chunk->stretch.bytes;
  route.port.bytes += chunk->stretch.bytes;

  const absl::Span<ChainedRequest> chain = core_.chain.First(chunk->requests);
  Operation& last = *core_.operations.New();
  chain.back().CopyTo(last);
  // The requests before it may be at the NIC even while it is not.
  last.zero_copy = last.touched = true;
  core_.operations.Accept(
      last,
      [this, chunk](const Completion& result) { OnResult(chunk, result); },
      {.on_release = [this, chunk] { OnRelease(chunk); }}, core_.own_counters);
  Channel& channel = *route.channel();
  channel.sender().SubmitChain(channel.lane(kOneSided),
                               chain.first(chain.size() - 1), &last);
  chunk->last_id = last.wr_id;
}

void BatchQueue::OnResult(ChunkRef chunk, const Completion& result) {
  Batch& batch = *chunk->batch;
  Route& route = *chunk->route;
  const uint64_t bytes = chunk->stretch.bytes;
  --batch.in_flight;
  route.requests -= chunk->requests;
  route.bytes -= bytes;
  route.port.bytes -= bytes;
  if (result.status.ok()) {
    route.bytes_done += static_cast<int64_t>(bytes);
    if (batch.owes_notification && !batch.reads && route.is_rail() &&
        std::ranges::count(batch.marks, chunk->route, &Batch::Mark::route) ==
            0) {
      batch.marks.push_back({chunk->route});
    }
    return Reconsider(batch);
  }

  const bool is_new_loss = std::ranges::count(batch.losses, route.epoch) == 0;
  if (is_new_loss) batch.losses.push_back(route.epoch);
  if (!route.can_be_fenced ||
      (absl::IsPermissionDenied(result.status) && HasRefusedKey(*chunk)) ||
      batch.losses.size() > kMostLosses) {
    batch.Fail(result.status);
  }
  batch.last_loss = result.status;
  ++batch.lost;
  chunk->awaits_fence = true;
  lost_.push_back(chunk);
  Reconsider(batch);
}

void BatchQueue::OnRelease(ChunkRef chunk) {
  Batch& batch = *chunk->batch;
  --batch.unreleased;
  chunk->is_released = true;
  if (!chunk->awaits_fence) chunks_.erase(chunk);
  Reconsider(batch);
}

bool BatchQueue::CanBeFenced(const Route& route) const {
  return ended_.ok() && route.leads_to == successor_.value_or(route.leads_to);
}

void BatchQueue::TakeBackLost() {
  std::erase_if(lost_, [this](ChunkRef chunk) {
    Batch& batch = *chunk->batch;
    const Route& route = *chunk->route;
    // A reconnect fences the endpoint's own connection, and a late read harms
    // nobody.
    const bool may_give_up =
        !batch.status.ok() && (!route.is_rail() || batch.reads);
    if (!route.fenced && !may_give_up && CanBeFenced(route)) {
      fences_.Add(chunk->route);
      return false;
    }
    if (!route.fenced || !ended_.ok()) {
      batch.may_have_landed |= !batch.reads && !route.fenced;
      batch.Fail(ended_.ok() ? batch.last_loss : ended_);
    } else if (batch.status.ok()) {
      batch.to_do.push_back(chunk->stretch);
      peer_.counters->bytes_repeated.Add(
          static_cast<int64_t>(chunk->stretch.bytes));
    }
    --batch.lost;
    chunk->awaits_fence = false;
    if (chunk->is_released) chunks_.erase(chunk);
    Reconsider(batch);
    return true;
  });
}

void BatchQueue::Settle(Batch& batch) {
  if (batch.concluded) {
    if (batch.unreleased > 0 || batch.lost > 0) return;
    core_.operations.DropHold(batch.operation);
    --held_;
    delete &batch;
    return;
  }
  if (!batch.to_do.empty() || batch.in_flight > 0 || batch.lost > 0) return;
  if (batch.owes_notification && !ended_.ok()) batch.Fail(ended_);
  const bool waits =
      batch.is_flush ? &batch != batches_.front() : batch.owes_notification;
  if (!waits || !batch.status.ok()) return Conclude(batch);
  if (!batch.is_flush && AreWritesPlaced(batch)) Notify(batch);
  if (batch.in_flight == 0 && !std::exchange(batch.is_settling, true))
    settling_.PushBack(&batch);
}

// A NIC may acknowledge a write before it has reached memory, and nothing
// orders that against a message through another NIC. So the notification waits
// until the peer has had a completion from each rail, or has stopped its QP.
bool BatchQueue::AreWritesPlaced(Batch& batch) {
  std::erase_if(batch.marks, [this](Batch::Mark& mark) {
    Route& route = *mark.route;
    if (route.fenced || (mark.number != 0 && route.marks_seen >= mark.number))
      return true;
    Channel* const channel = route.channel();
    if (channel == nullptr) {
      fences_.Add(mark.route);
    } else if (mark.number == 0) {
      mark.number = ++route.marks_sent;
      channel->sender().controls().Add(core_.operations.New(), WireKind::kMark,
                                       mark.number, {});
    }
    return false;
  });
  return batch.marks.empty();
}

void BatchQueue::Notify(Batch& batch) {
  Channel* const channel = peer_.channel;
  if (channel == nullptr || !channel->takes_work() || awaits_room_) {
    return;
  }
  const Batch::Notification& message = batch.notification;
  const auto on_result = [this, &batch](const Completion& result) {
    --batch.in_flight;
    batch.is_notifying = false;
    batch.may_have_landed |= result.outcome == Outcome::kUnknown;
    // This alone decides, whatever timeout or close came meanwhile.
    batch.status =
        Annotate(result.status,
                 "every byte was moved, but sending the notification failed");
    Reconsider(batch);
  };
  const auto on_release = [this, &batch] {
    const std::string& copy = batch.notification.payload;
    core_.memory.InvalidateCache(copy.data(), copy.size());
    --batch.unreleased;
    Reconsider(batch);
  };
  // An endpoint that has been closed here still finishes its batches.
  peer_.sending = channel;
  const absl::Status status = SendTagged(
      core_, host_.mailbox, peer_, message.tag, message.payload, on_result,
      {.matching_context = message.matching_context, .on_release = on_release});
  if (peer_.closed_here) peer_.sending = nullptr;
  if (status.ok()) {
    batch.owes_notification = false;
    batch.is_notifying = true;
    ++batch.in_flight;
    ++batch.unreleased;
  } else if (IsTryAgain(status)) {
    awaits_room_ = true;
    host_.when_room(peer_.shared_from_this(), [self = self_] {
      if (*self == nullptr) return;
      (*self)->awaits_room_ = false;
      (*self)->wake_();
    });
  } else {
    batch.Fail(status);
    Reconsider(batch);
  }
}

void BatchQueue::Conclude(Batch& batch) {
  for (Batch* later = flushes_ > 0 && !batch.status.ok() && !batch.is_flush
                          ? &batch
                          : nullptr;
       later != nullptr; later = batches_.Next(later)) {
    if (later->is_flush) later->Fail(batch.status);
  }
  batches_.Remove(&batch);
  flushes_ -= batch.is_flush ? 1 : 0;
  if (flushes_ > 0) wake_();

  Operation& operation = *batch.operation;
  operation.stage = Operation::Stage::kOther;
  const bool is_held = batch.unreleased > 0 || batch.lost > 0;
  operation.holds = is_held ? 1 : 0;
  Outcome outcome =
      batch.may_have_landed ? Outcome::kUnknown : Outcome::kFailed;
  if (batch.status.ok()) outcome = Outcome::kDone;
  core_.operations.Conclude(&operation, batch.status, outcome);
  if (!is_held) {
    delete &batch;
    return;
  }
  // Its chunks have waited for their buffers already.
  core_.operations.ReportUnreleased(&operation);
  batch.concluded = true;
  ++held_;
}

}  // namespace faultline::internal
