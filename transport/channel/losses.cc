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

std::vector<Loss>& Losses::list() {
  if (list_ == nullptr) list_ = std::make_shared<std::vector<Loss>>();
  return *list_;
}

void Losses::ShareWith(Losses& other) {
  other.list();
  list_ = other.list_;
}

bool Losses::has_dropped() const {
  return !empty() && std::ranges::any_of(*list_, [](const Loss& loss) {
    return loss.kind == Loss::Kind::kDropped;
  });
}

void Losses::Add(Loss loss) {
  std::vector<Loss>& losses = list();
  const auto place =
      std::ranges::upper_bound(losses, loss.order, {}, &Loss::order);
  // The oldest messages are dropped first, so none lies between the two.
  if (loss.kind == Loss::Kind::kDropped &&
      std::any_of(losses.begin(), place, [&](const Loss& older) {
        return older.kind == loss.kind && !older.any_context &&
               !loss.any_context && older.context == loss.context &&
               (((older.tag ^ loss.tag) | loss.unknown_bits) &
                ~older.unknown_bits) == 0;
      })) {
    return;
  }
  losses.insert(place, std::move(loss));
  if (losses.size() <= kMost) return;
  Merge(losses[0], losses[1]);
  losses.erase(losses.begin() + 1);
}

void Losses::AddDropped(const Losses& other) {
  if (other.empty()) return;
  for (const Loss& loss : *other.list_) {
    if (loss.kind == Loss::Kind::kDropped) Add(loss);
  }
}

const Loss* Losses::Find(const Query& query) const {
  if (empty()) return nullptr;
  const bool named = query.key.source != EndpointId{};
  const Loss::Kind weakest = query.would_skip ? Loss::Kind::kPossible
                             : named          ? Loss::Kind::kLost
                                              : Loss::Kind::kDropped;
  for (const Loss& loss : *list_) {
    if (loss.order > query.order) break;
    if (loss.kind >= weakest && CouldFit(loss, query)) return &loss;
  }
  return nullptr;
}

absl::Status Losses::Tell(const Loss& loss, const Query& query) {
  assert(&loss == Find(query));
  std::vector<Loss>& losses = list();
  const Loss::Kind kind = loss.kind;
  if (!loss.any_context) {
    losses.erase(losses.begin() + (&loss - losses.data()));
    return LossStatus(kind);
  }
  // One failure says all that several inconclusive ones in a row would.
  for (Loss& each : losses) {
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
