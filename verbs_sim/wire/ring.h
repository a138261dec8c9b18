// A queue that takes no memory until it is used, and none per element after.
#ifndef FAULTLINE_VERBS_SIM_WIRE_RING_H_
#define FAULTLINE_VERBS_SIM_WIRE_RING_H_

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <memory>
#include <utility>

namespace faultline::sim::nic {

// Slots are recycled, not destroyed, so an element keeps the buffers that its
// predecessor grew. Append invalidates references.
template <typename T>
class Ring {
 public:
  bool empty() const { return size_ == 0; }
  uint32_t size() const { return size_; }
  T& operator[](uint32_t i) const {
    assert(i < size_);
    return slots_[(head_ + i) & (capacity_ - 1)];
  }
  T& front() const { return (*this)[0]; }

  // The new last element, which holds whatever its slot last held.
  T& Append() {
    if (size_ == capacity_) Grow();
    return (*this)[size_++];
  }
  void PopFront() {
    assert(!empty());
    head_ = --size_ == 0 ? 0 : (head_ + 1) & (capacity_ - 1);
  }
  void PopBack() {
    assert(!empty());
    --size_;
  }

  // Keeps the order of the rest. `unwanted` may change what it keeps.
  template <typename Predicate>
  void RemoveIf(Predicate unwanted) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < size_; ++i) {
      if (unwanted((*this)[i])) continue;
      if (kept != i) std::swap((*this)[kept], (*this)[i]);
      ++kept;
    }
    size_ = kept;
  }

  // Also gives the memory back.
  void Clear() { *this = {}; }

 private:
  void Grow() {
    const uint32_t capacity = std::max(1U, 2 * capacity_);
    auto slots = std::make_unique<T[]>(capacity);
    for (uint32_t i = 0; i < size_; ++i) slots[i] = std::move((*this)[i]);
    slots_ = std::move(slots);
    capacity_ = capacity;
    head_ = 0;
  }

  std::unique_ptr<T[]> slots_;
  uint32_t capacity_ = 0;  // 0 or a power of two.
  uint32_t head_ = 0;
  uint32_t size_ = 0;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_WIRE_RING_H_
