#include "transport/channel/losses.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace faultline::internal {
namespace {

bool CouldFit(const Loss& loss, const Losses::Query& query) {
  if (((loss.tag ^ query.key.tag) & ~loss.unknown_bits & ~query.ignore) != 0) {
    return false;
  }
  if (!loss.any_context) return loss.context == query.key.context;
  return std::ranges::count(loss.told_contexts, query.key.context) == 0;
}

// `older` then stands for both.
void Merge(Loss& older, const Loss& newer) {
  older.kind = std::max(older.kind, newer.kind);
  older.unknown_bits |= newer.unknown_bits | (older.tag ^ newer.tag);
  older.any_context |= newer.any_context || older.context != newer.context;
  older.told_contexts.clear();
}

}  // namespace

bool Losses::has_dropped() const {
  return std::ranges::any_of(losses_, [](const Loss& loss) {
    return loss.kind == Loss::Kind::kDropped;
  });
}

void Losses::Add(Loss loss) {
  const auto place =
      std::ranges::upper_bound(losses_, loss.order, {}, &Loss::order);
  // The oldest messages are dropped first, so none lies between the two.
  if (loss.kind == Loss::Kind::kDropped &&
      std::any_of(losses_.begin(), place, [&](const Loss& older) {
        return older.kind == loss.kind && !older.any_context &&
               !loss.any_context && older.context == loss.context &&
               (((older.tag ^ loss.tag) | loss.unknown_bits) &
                ~older.unknown_bits) == 0;
      })) {
    return;
  }
  losses_.insert(place, std::move(loss));
  if (losses_.size() <= kMost) return;
  Merge(losses_[0], losses_[1]);
  losses_.erase(losses_.begin() + 1);
}

void Losses::AddDropped(const Losses& other) {
  for (const Loss& loss : other.losses_) {
    if (loss.kind == Loss::Kind::kDropped) Add(loss);
  }
}

const Loss* Losses::Find(const Query& query) const {
  const bool named = query.key.source != EndpointId{};
  const Loss::Kind weakest = query.would_skip ? Loss::Kind::kPossible
                             : named          ? Loss::Kind::kLost
                                              : Loss::Kind::kDropped;
  for (const Loss& loss : losses_) {
    if (loss.order > query.order) break;
    if (loss.kind >= weakest && CouldFit(loss, query)) return &loss;
  }
  return nullptr;
}

absl::Status Losses::Tell(const Loss& loss, const Query& query) {
  assert(&loss == Find(query));
  const Loss::Kind kind = loss.kind;
  if (!loss.any_context) {
    losses_.erase(losses_.begin() + (&loss - losses_.data()));
    return LossStatus(kind);
  }
  // One failure says all that several vague ones in a row would.
  for (Loss& each : losses_) {
    if (each.order <= query.order && each.any_context && each.kind <= kind &&
        CouldFit(each, query)) {
      each.told_contexts.push_back(query.key.context);
    }
  }
  return LossStatus(kind);
}

absl::Status LossStatus(Loss::Kind kind) {
  switch (kind) {
    case Loss::Kind::kPossible:
      return absl::DataLossError(
          "earlier messages may have been lost when the connection failed");
    case Loss::Kind::kLost:
      return absl::DataLossError(
          "the message was lost when its connection ended");
    case Loss::Kind::kDropped:
      break;
  }
  return absl::DataLossError(
      "unread messages were dropped to stay within max_orphaned_bytes");
}

}  // namespace faultline::internal
