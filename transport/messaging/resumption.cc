#include "transport/messaging/resumption.h"

#include <algorithm>
#include <utility>

namespace faultline::internal {
namespace {

using Failed = std::vector<ReceiveLog::Failed>;

Loss Anything(const Failed& failed) {
  Loss loss = {.kind = Loss::Kind::kPossible,
               .unknown_bits = UINT64_MAX,
               .any_context = true};
  for (const ReceiveLog::Failed& receive : failed) {
    loss.told_contexts.push_back(receive.key.context);
  }
  return loss;
}

// A receive that failed with the connection is the one that would have taken
// the first lost message that fits it.
void AddUnlessTold(std::vector<Loss>& losses, Failed& failed, Label label) {
  const auto told = std::ranges::find_if(failed, [&](const auto& receive) {
    return receive.key.context == label.context &&
           ((receive.key.tag ^ label.tag) & ~receive.ignore) == 0;
  });
  if (told != failed.end()) {
    failed.erase(told);
  } else {
    losses.push_back({.tag = label.tag, .context = label.context});
  }
}

void AddMessages(std::vector<Loss>& losses, Failed& failed, uint64_t missing,
                 const std::vector<Label>& latest) {
  if (missing > latest.size()) {
    std::vector<uint32_t>& told =
        losses.emplace_back(Anything(failed)).told_contexts;
    told.insert(told.end(),
                {CookieContext(kSignals), CookieContext(kOneSided)});
  }
  for (size_t i = latest.size() - std::min<uint64_t>(missing, latest.size());
       i < latest.size(); ++i) {
    if (latest[i].context <= UINT16_MAX) {
      AddUnlessTold(losses, failed, latest[i]);
    }
  }
}

}  // namespace

std::vector<Loss> Resume(ReceiveLog& log, const NewConnection& connection) {
  Failed failed = std::exchange(log.failed, {});
  // They stand for nothing if a QP that would not stop has brought more since.
  if (log.seen != log.seen_at_failure) failed.clear();
  const SendHistory* history = connection.history;
  const bool same_process =
      !connection.first && log.instance == connection.peer_instance;
  const bool same_sender =
      same_process && history != nullptr && log.endpoint == history->endpoint;
  log.instance = connection.peer_instance;

  std::vector<Loss> losses;
  if (same_process && !same_sender) losses.push_back(Anything(failed));
  if (history == nullptr) return losses;
  if (!same_sender) log.seen = {};
  // What was acknowledged elsewhere was for whoever took it to receive.
  if (!same_sender && log.joined_late) log.seen = history->confirmed;
  log.endpoint = history->endpoint;
  for (const Flow flow : {kSignals, kMessages, kOneSided}) {
    const uint64_t sent = history->sent[flow];
    const uint64_t missing = sent - std::min(sent, log.seen[flow]);
    log.seen[flow] = sent;
    if (flow == kMessages) {
      AddMessages(losses, failed, missing, history->latest);
      continue;
    }
    // Beyond that many they would be merged.
    for (uint64_t i = std::min<uint64_t>(missing, Losses::kMost); i > 0; --i) {
      AddUnlessTold(losses, failed, {.context = CookieContext(flow)});
    }
  }
  return losses;
}

}  // namespace faultline::internal
