// Pairs messages with receives.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_MATCHER_H_
#define FAULTLINE_TRANSPORT_MESSAGING_MATCHER_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "transport/channel/operations.h"
#include "transport/channel/peer.h"
#include "transport/memory/list.h"

namespace faultline::internal {

// Items by their `key`, with or without its source. Those with equal keys stay
// in the order in which they were added.
template <typename Item, ListLinks<Item> Item::* kLinks, bool kBySource>
class KeyTable {
 public:
  bool empty() const { return size_ == 0; }

  void Add(Item* item) {
    if (++size_ > limit_) [[unlikely]] {
      Grow();
    }
    buckets_[IndexOf(item->key)].PushBack(item);
  }
  void Remove(Item* item) {
    --size_;
    buckets_[IndexOf(item->key)].Remove(item);
  }
  Item* First(const MatchKey& key) const {
    return FirstIn(buckets_[IndexOf(key)], key);
  }
  // Removes that one.
  Item* TakeFirst(const MatchKey& key) {
    Bucket& bucket = buckets_[IndexOf(key)];
    Item* item = FirstIn(bucket, key);
    if (item == nullptr) return nullptr;
    --size_;
    bucket.Remove(item);
    return item;
  }

 private:
  using Bucket = List<Item, kLinks>;

  static Item* FirstIn(const Bucket& bucket, const MatchKey& key) {
    Item* item = bucket.front();
    while (item != nullptr &&
           (item->key.tag != key.tag || item->key.context != key.context ||
            (kBySource && item->key.source != key.source))) {
      item = Bucket::Next(item);
    }
    return item;
  }
  size_t IndexOf(const MatchKey& key) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const uint64_t source = kBySource ? static_cast<uint64_t>(key.source) : 0;
    return (key.tag + (source << 20 ^ key.context) * kGoldenRatio) *
               kGoldenRatio >>
           shift_;
  }
  [[gnu::cold, gnu::noinline]] void Grow() {
    --shift_;
    limit_ *= 2;
    for (Bucket& old :
         std::exchange(buckets_, std::vector<Bucket>(limit_ * 2))) {
      while (Item* item = old.PopFront()) {
        buckets_[IndexOf(item->key)].PushBack(item);
      }
    }
  }

  size_t size_ = 0;
  size_t limit_ = 8;
  int shift_ = 60;
  std::vector<Bucket> buckets_ = std::vector<Bucket>(16);
};

// A message goes to the oldest receive that fits it, and a receive takes the
// oldest message. With exact tags both take constant time; a receive with an
// ignore mask is searched for, and searches. Owns nothing.
class Matcher {
 public:
  // Reads the receive's `key` and `ignore`.
  void AddReceive(Operation* receive) {
    receive->order = ++last_order_;
    if (receive->ignore != 0) return masked_.PushBack(receive);
    if (receive->key.source != EndpointId{}) return named_.Add(receive);
    any_source_.Add(receive);
  }
  void RemoveReceive(Operation* receive);
  // Null if there is none.
  Operation* FindReceive(const MatchKey& message) const;
  // The same, and removes it.
  [[gnu::always_inline]] Operation* TakeReceive(const MatchKey& message) {
    if (masked_.empty()) [[likely]] {
      if (named_.empty()) return any_source_.TakeFirst(message);
      if (any_source_.empty()) return named_.TakeFirst(message);
    }
    Operation* receive = FindReceive(message);
    if (receive != nullptr) RemoveReceive(receive);
    return receive;
  }

  bool has_messages() const { return !messages_.empty(); }
  void AddMessage(Unexpected* message);
  void RemoveMessage(Unexpected* message);
  // Null if there is none.
  Unexpected* FindMessage(const MatchKey& wanted, uint64_t ignore) const;

 private:
  uint64_t last_order_ = 0;
  KeyTable<Operation, &Operation::links, true> named_;
  KeyTable<Operation, &Operation::links, false> any_source_;
  OperationList masked_;

  List<Unexpected, &Unexpected::in_order> messages_;
  KeyTable<Unexpected, &Unexpected::by_tag, false> by_tag_;
  KeyTable<Unexpected, &Unexpected::by_source, true> by_source_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_MATCHER_H_
