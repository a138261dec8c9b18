// The places of one peer's lost messages, until receives have been told.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_LOSSES_H_
#define FAULTLINE_TRANSPORT_CHANNEL_LOSSES_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "transport/peer.h"

namespace faultline::internal {

// What a message is matched by. A receive's source is 0 for any.
struct MatchKey {
  uint64_t tag = 0;
  EndpointId source{};
  uint32_t context = 0;
};

struct Loss {
  // From the vaguest claim on a receive to the strongest.
  enum class Kind : uint8_t {
    kPossible,  // Nobody knows whether anything was lost.
    kLost,      // Its send was not done.
    kDropped,   // Its send was done, and a bound forced it out.
  };

  Kind kind = Kind::kLost;
  // Its place among the context's messages.
  uint64_t order = 0;
  uint64_t tag = 0;
  uint32_t context = 0;
  // The bits of the tag that are not known.
  uint64_t unknown_bits = 0;
  // If set, it stays, and is told once in each context.
  bool any_context = false;
  std::vector<uint32_t> told_contexts = {};
};

// docs/promises.md says which receive a loss fails.
class Losses {
 public:
  static constexpr size_t kMost = 128;

  // A receive, and the message that it would take if nothing were lost.
  struct Query {
    MatchKey key;
    uint64_t ignore = 0;
    // Of that message; the largest there is, for none or one that has just
    // come.
    uint64_t order = UINT64_MAX;
    // Whether there is one, and it is from this peer.
    bool would_skip = false;
  };

  // From here on the two are one list. What this one had is forgotten.
  void ShareWith(Losses& other);

  bool empty() const { return list_ == nullptr || list_->empty(); }
  bool has_dropped() const;
  void Add(Loss loss);
  // Adds the dropped ones of another.
  void AddDropped(const Losses& other);

  // The oldest that must fail the receive; null if there is none.
  const Loss* Find(const Query& query) const;
  // Strikes off what Find returned, and gives the receive's status.
  absl::Status Tell(const Loss& loss, const Query& query);

 private:
  std::vector<Loss>& list();

  // Oldest first. Null until it is needed.
  std::shared_ptr<std::vector<Loss>> list_;
};

// What a receive fails with.
absl::Status LossStatus(Loss::Kind kind);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_LOSSES_H_
