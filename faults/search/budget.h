// Keeps the most promising of more cells than there is time for.
#ifndef FAULTLINE_FAULTS_SEARCH_BUDGET_H_
#define FAULTLINE_FAULTS_SEARCH_BUDGET_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "verbs_sim/world/choices.h"

namespace faultline::faults {

// Keeps the `size` items of lowest cost. Each cost is first stretched by up to
// three times, as `seed` decides, so that ties are spread over all that
// was offered and do not go to the earliest.
template <typename Item>
class Budget {
 public:
  Budget(size_t size, uint64_t seed) : size_(size), stretch_(seed) {}

  void Offer(uint64_t cost, const Item& item) {
    const uint64_t key = cost * (512 + stretch_.Below(1024));
    ++offered_;
    if (kept_.size() == size_) {
      if (size_ == 0 || key >= kept_.front().key) return;
      std::pop_heap(kept_.begin(), kept_.end());
      kept_.pop_back();
    }
    kept_.push_back({key, offered_, item});
    std::push_heap(kept_.begin(), kept_.end());
  }

  // In the order in which they were offered.
  std::vector<Item> Take() && {
    std::sort(kept_.begin(), kept_.end(),
              [](const Entry& a, const Entry& b) { return a.order < b.order; });
    std::vector<Item> items;
    items.reserve(kept_.size());
    for (const Entry& entry : kept_) items.push_back(entry.item);
    return items;
  }

 private:
  struct Entry {
    bool operator<(const Entry& other) const {
      return key != other.key ? key < other.key : order < other.order;
    }

    uint64_t key;
    uint64_t order;
    Item item;
  };

  size_t size_;
  uint64_t offered_ = 0;
  sim::Generator stretch_;
  std::vector<Entry> kept_;  // A heap, with the dearest first.
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_BUDGET_H_
