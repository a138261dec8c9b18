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
#include "transport/messaging/masked_receives.h"

namespace faultline::internal {

// Items by their `key`, with or without its source. Those with equal keys stay
// in the order in which they were added.
template <typename Item, ListLinks<Item> Item::* kLinks, bool kBySource>
class MatchTable {
 public:
  bool empty() const { return room_ == limit_; }

  // A table with no room still takes items, but gets slower.
  bool has_room() const { return room_ > 0; }
  void MakeRoom() {
    if (!has_room()) Grow();
  }
  void Add(Item* item) {
    buckets_[IndexOf(item->key)].PushBack(item);
    --room_;
  }
  void Remove(Item* item) {
    ++room_;
    buckets_[IndexOf(item->key)].Remove(item);
  }
  Item* First(const MatchKey& key) const {
    return FirstIn(buckets_[IndexOf(key)], key);
  }
  // Removes that one, if `wanted` says so. Otherwise returns null.
  template <typename Predicate>
  [[gnu::always_inline]] Item* TakeFirst(const MatchKey& key,
                                         Predicate wanted) {
    Bucket& bucket = buckets_[IndexOf(key)];
    Item* item = FirstIn(bucket, key);
    if (item == nullptr || !wanted(*item)) [[unlikely]] {
      return nullptr;
    }
    bucket.Remove(item);
    ++room_;
    return item;
  }

 private:
  using Bucket = List<Item, kLinks>;

  static bool Has(const Item& item, const MatchKey& key) {
    return item.key.tag == key.tag && item.key.context == key.context &&
           (!kBySource || item.key.source == key.source);
  }
  [[gnu::always_inline]] static Item* FirstIn(const Bucket& bucket,
                                              const MatchKey& key) {
    Item* item = bucket.front();
    while (item != nullptr && !Has(*item, key)) [[unlikely]] {
      item = Bucket::Next(item);
    }
    return item;
  }
  size_t IndexOf(const MatchKey& key) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    constexpr uint64_t kOdd = 0x61c88639;  // Fits in an instruction.
    uint64_t mixed = key.tag + key.context * kOdd;
    if (kBySource) mixed += static_cast<uint64_t>(key.source) * kGoldenRatio;
    return mixed * kGoldenRatio >> shift_;
  }
  [[gnu::cold, gnu::noinline]] void Grow() {
    --shift_;
    room_ += limit_;
    limit_ *= 2;
    for (Bucket& old :
         std::exchange(buckets_, std::vector<Bucket>(limit_ * 2))) {
      while (Item* item = old.PopFront()) {
        buckets_[IndexOf(item->key)].PushBack(item);
      }
    }
  }

  // How many items the buckets are for, and how many more.
  ptrdiff_t limit_ = 8;
  ptrdiff_t room_ = limit_;
  int shift_ = 60;
  std::vector<Bucket> buckets_ = std::vector<Bucket>(16);
};

// A message goes to the oldest receive that fits it, and a receive takes the
// oldest message. With exact tags both take constant time. A receive with an
// ignore mask searches the messages that came before it. Owns nothing.
class Matcher {
 public:
  // Whether a receive with no mask can be added without MakeRoom.
  bool HasRoom(bool named) const {
    return named ? named_.has_room() : any_source_.has_room();
  }
  void MakeRoom() {
    named_.MakeRoom();
    any_source_.MakeRoom();
  }
  // Reads the receive's `key` and `ignore`.
  [[gnu::always_inline]] void AddReceive(Operation* receive) {
    const bool is_masked = receive->ignore != 0;
    receive->order = ++last_order_;
    if (is_masked) return masked_.Add(receive);
    if (receive->key.source != EndpointId{}) return named_.Add(receive);
    any_source_.Add(receive);
  }
  // The `order` of the latest.
  uint64_t last_order() const { return last_order_; }
  void RemoveReceive(Operation* receive);
  // Null if there is none.
  Operation* FindReceive(const MatchKey& message) const;
  // The same, and removes it.
  Operation* TakeReceive(const MatchKey& message);
  // If one MatchTable holds every receive, what `use` makes of it; otherwise 0.
  template <typename Use>
  [[gnu::always_inline]] size_t WithSoleTable(Use use) {
    if (!masked_.empty()) return 0;
    if (named_.empty()) return use(any_source_);
    return any_source_.empty() ? use(named_) : 0;
  }

  bool has_messages() const { return !messages_.empty(); }
  void AddMessage(Unexpected* message);
  void RemoveMessage(Unexpected* message);
  // Null if there is none.
  Unexpected* FindMessage(const MatchKey& wanted, uint64_t ignore) const;

 private:
  uint64_t last_order_ = 0;
  MatchTable<Operation, &Operation::links, true> named_;
  MatchTable<Operation, &Operation::links, false> any_source_;
  mutable MaskedReceives masked_;  // A search only rearranges it.

  List<Unexpected, &Unexpected::in_order> messages_;
  MatchTable<Unexpected, &Unexpected::by_tag, false> by_tag_;
  MatchTable<Unexpected, &Unexpected::by_source, true> by_source_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_MATCHER_H_
