#include "tools/runner/pile_up.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"

namespace faultline::runner {

void PileUp::OnCall(uint32_t stack) {
  if (!clients_.empty()) clients_.back().calls.insert(stack);
}

Census PileUp::Count(std::vector<sim::HeldObject>& held, bool provoked) {
  // From 1; 0 for what was made before the first.
  const auto client_of = [&](const sim::HeldObject& object) -> size_t {
    return std::ranges::upper_bound(clients_, object.made.time, {},
                                    &Client::start) -
           clients_.begin();
  };
  std::map<uint32_t, std::set<size_t>> owners;  // By stack.
  for (const sim::HeldObject& object : held) {
    owners[object.made.stack].insert(client_of(object));
  }
  const size_t count = clients_.size();
  bool undecided = false;
  std::erase_if(held, [&](const sim::HeldObject& object) {
    const std::set<size_t>& alike = owners[object.made.stack];
    size_t made = 0;  // Of the later clients, how many got one,
    size_t kept = 0;  // and how many of those have left it.
    for (size_t client = 2; client <= count; ++client) {
      made += clients_[client - 1].calls.contains(object.made.stack);
      kept += alike.contains(client);
    }
    if (!provoked) {
      const bool grows = client_of(object) != 0 && kept == count - 1;
      undecided |= grows && count < kMostClients;
      return !grows;
    }
    // That of the first client has outlived one that was made for a later one.
    if (client_of(object) != 1 || made == 0) return true;
    undecided |= kept == made && count == 2;
    return kept >= made;
  });
  if (undecided) return Census::kAnotherClient;
  // A timer may yet collect them.
  if (!held.empty() && !std::exchange(has_waited_, true)) {
    return Census::kWaitLonger;
  }
  for (sim::HeldObject& object : held) {
    absl::StrAppend(
        &object.leak.message,
        provoked
            ? ", has outlived its client, and the like object of a later one"
            : absl::StrCat(", piles up: each of ", count - 1,
                           " clients in a row has left one"));
  }
  return Census::kDone;
}

}  // namespace faultline::runner
