// The posted receives that ignore some bits of the tag.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_MASKED_RECEIVES_H_
#define FAULTLINE_TRANSPORT_MESSAGING_MASKED_RECEIVES_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "transport/channel/operations.h"

namespace faultline::internal {

inline bool Fits(const MatchKey& wanted, uint64_t ignore,
                 const MatchKey& message) {
  return ((wanted.tag ^ message.tag) & ~ignore) == 0 &&
         wanted.context == message.context &&
         (wanted.source == EndpointId{} || wanted.source == message.source);
}

// They wait in a list, which costs least while messages come in their order.
// One that a search has passed over moves to a hash table, so a search takes
// constant time for each different mask among those. Owns nothing.
class MaskedReceives {
 public:
  bool empty() const { return count_ == 0; }
  // In the order of their `order`.
  void Add(Operation* receive) {
    ++count_;
    unsearched_.PushBack(receive);
  }
  void Remove(Operation* receive);
  // The oldest that `message` fits, or null.
  Operation* Find(const MatchKey& message);

 private:
  // The mask, and what is left of the key.
  using Pattern = std::tuple<uint64_t, uint64_t, EndpointId, uint32_t>;

  static Pattern PatternOf(const MatchKey& key, uint64_t ignore) {
    return {ignore, key.tag & ~ignore, key.source, key.context};
  }

  size_t count_ = 0;
  OperationList unsearched_;
  uint64_t last_passed_over_ = 0;                            // Its `order`.
  absl::flat_hash_map<Pattern, OperationList> passed_over_;  // Never iterated.
  std::map<uint64_t, size_t> masks_;  // How many of those have each.
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_MASKED_RECEIVES_H_
