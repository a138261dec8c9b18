// An intrusive, doubly linked list: constant time, and no allocation.
#ifndef FAULTLINE_TRANSPORT_MEMORY_LIST_H_
#define FAULTLINE_TRANSPORT_MEMORY_LIST_H_

#include <cassert>

namespace faultline::internal {

template <typename T>
struct ListLinks {
  T* previous = nullptr;
  T* next = nullptr;
};

// Owns nothing. Items do not point at the list, so it can be moved.
template <typename T, ListLinks<T> T::* kLinks>
class List {
 public:
  // The item that it stands at must stay in the list until it moves on.
  struct Iterator {
    T* operator*() const { return item; }
    void operator++() { item = Next(item); }
    bool operator==(const Iterator&) const = default;
    T* item;
  };

  Iterator begin() const { return {front_}; }
  Iterator end() const { return {nullptr}; }
  bool empty() const { return front_ == nullptr; }
  T* front() const { return front_; }
  static T* Next(const T* item) { return (item->*kLinks).next; }

  void PushBack(T* item) {
    (item->*kLinks).next = nullptr;
    if (front_ == nullptr) {
      front_ = item;
    } else {
      (item->*kLinks).previous = back_;
      (back_->*kLinks).next = item;
    }
    back_ = item;
  }

  // `item` must be in this list.
  void Remove(T* item) {
    assert(!empty());
    T* next = Next(item);
    if (item == front_) {
      front_ = next;
      return;
    }
    T* previous = (item->*kLinks).previous;
    assert(Next(previous) == item);
    (previous->*kLinks).next = next;
    (next != nullptr ? (next->*kLinks).previous : back_) = previous;
  }

  // Null if the list is empty.
  T* PopFront() {
    T* item = front_;
    if (item != nullptr) front_ = Next(item);
    return item;
  }

 private:
  // Taking the front touches nothing else. So the front's `previous` means
  // nothing, nor does `back_` in an empty list.
  T* front_ = nullptr;
  T* back_ = nullptr;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MEMORY_LIST_H_
