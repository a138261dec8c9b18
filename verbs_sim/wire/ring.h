// A queue that takes no memory until it is used, and none per element after.
#ifndef FAULTLINE_VERBS_SIM_WIRE_RING_H_
#define FAULTLINE_VERBS_SIM_WIRE_RING_H_

#include <algorithm>
#include <cstdint>
#include <utility>

namespace faultline::sim::nic {

// Slots are recycled, not destroyed, so an element keeps the buffers that its
// predecessor grew. Append and Next invalidate references.
template <typename T>
class Ring {
 public:
  Ring() = default;
  Ring(Ring&& other) noexcept { Swap(other); }
  Ring& operator=(Ring&&) = delete;
  ~Ring() { delete[] slots_; }

  bool empty() const { return size_ == 0; }
  uint32_t size() const { return size_; }
  bool has_slots() const { return slots_ != nullptr; }
  T& operator[](uint32_t i) const {
    return slots_[(head_ + i) & (capacity_ - 1)];
  }
  T& front() const { return slots_[head_]; }

  // The new last element, which holds whatever its slot last held.
  T& Append() {
    T& last = Next();
    KeepNext();
    return last;
  }
  // The slot that Append will return, to be filled in before KeepNext.
  T& Next() {
    if (size_ == capacity_) Grow();
    return (*this)[size_];
  }
  void KeepNext() { ++size_; }
  void PopFront() {
    // Starting again at slot 0 keeps a shallow queue in the cache.
    head_ = --size_ == 0 ? 0 : (head_ + 1) & (capacity_ - 1);
  }
  void PopBack() { --size_; }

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

  void Swap(Ring& other) {
    std::swap(slots_, other.slots_);
    std::swap(capacity_, other.capacity_);
    std::swap(head_, other.head_);
    std::swap(size_, other.size_);
  }

  // Also gives the memory back.
  void Clear() {
    delete[] std::exchange(slots_, nullptr);
    capacity_ = head_ = size_ = 0;
  }

 private:
  [[gnu::noinline]] void Grow() {
    // 1, 4, 16, 64, 128, 256, ...
    const uint32_t capacity =
        std::max(1U, capacity_ * (capacity_ < 64 ? 4 : 2));
    T* slots = new T[capacity];
    for (uint32_t i = 0; i < size_; ++i) slots[i] = std::move((*this)[i]);
    delete[] std::exchange(slots_, slots);
    capacity_ = capacity;
    head_ = 0;
  }

  T* slots_ = nullptr;
  uint32_t capacity_ = 0;
  uint32_t head_ = 0;
  uint32_t size_ = 0;
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_WIRE_RING_H_
