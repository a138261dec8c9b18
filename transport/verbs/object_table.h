// The verbs objects that one layer of the table has seen made: their numbers
// ("qp2"), and whatever else the layer notes about each.
#ifndef FAULTLINE_TRANSPORT_VERBS_OBJECT_TABLE_H_
#define FAULTLINE_TRANSPORT_VERBS_OBJECT_TABLE_H_

#include <infiniband/verbs.h>

#include <array>
#include <cassert>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "transport/verbs/handle_kind.h"

namespace faultline::internal {

struct ObjectId {
  HandleKind kind = HandleKind::kNone;
  int64_t number = 0;  // From 1; 0 for a handle that the layer never saw.

  auto operator<=>(const ObjectId&) const = default;
};

// Only Add reads through a handle, so the others may be given wild ones. One
// thread at a time; the const methods do not allocate.
//
// An object leaves by Erase, or by Retire if its name is still wanted for a
// while. Addresses and QP numbers are reused, so a look-up of a name says when
// the handle was used, on any clock that never runs backwards.
template <typename Notes>
class ObjectTable {
 public:
  static constexpr uint64_t kNow = UINT64_MAX;

  struct Object : Notes {
    ObjectId id;
    void* handle = nullptr;
    uint64_t made_at = 0;
    int64_t context = 0;  // The number of the context that it belongs to.
    uint32_t qpn = 0;
    bool retired = false;
  };

  // Numbers `handle`, which has just been made from `parent`, if that is known.
  Object& Add(HandleKind kind, void* handle, const Object* parent,
              uint64_t now = 0) {
    assert(kind != HandleKind::kNone && handle != nullptr);
    // Whatever was at this address has gone, even if its destroy said not.
    if (const Object* earlier = Find(handle)) Retire(earlier->id);
    const ObjectId id = {kind, ++made_[static_cast<size_t>(kind)]};
    Object& object = objects_[id];
    object.id = id;
    object.handle = handle;
    object.made_at = now;
    if (parent != nullptr) object.context = parent->context;
    if (kind == HandleKind::kContext) object.context = id.number;
    by_handle_[handle] = &object;
    if (kind == HandleKind::kQp) {
      object.qpn = static_cast<ibv_qp*>(handle)->qp_num;
      by_qpn_[QpnKey(object)] = &object;
    }
    return object;
  }

  // Notes that `id` is gone; with a context, all that it held.
  void Retire(ObjectId id) {
    const auto retire = [this](Object& object) {
      if (!object.retired) retired_.push_back(&object);
      object.retired = true;
    };
    if (id.kind == HandleKind::kContext) {
      // Children first, so that none outlasts the record of its parents.
      for (auto it = objects_.rbegin(); it != objects_.rend(); ++it) {
        if (it->second.context == id.number) retire(it->second);
      }
    } else if (Object* object = Find(id)) {
      retire(*object);
    }
  }

  // Erases the object that was retired first, if more than `kept` are.
  std::optional<ObjectId> EraseOldest(size_t kept) {
    if (retired_.size() <= kept) return std::nullopt;
    Object& oldest = *retired_.front();
    retired_.pop_front();
    oldest.retired = false;
    const ObjectId id = oldest.id;
    Erase(oldest);
    return id;
  }

  void Erase(const Object& object) {
    assert(!object.retired);
    if (Find(object.handle) == &object) by_handle_.erase(object.handle);
    if (FindQp(object.context, object.qpn) == &object) {
      by_qpn_.erase(QpnKey(object));
    }
    objects_.erase(ObjectId(object.id));
  }

  // Each gives the latest such object, retired or not; null if there is none.
  Object* Find(ObjectId id) {
    const auto found = objects_.find(id);
    return found == objects_.end() ? nullptr : &found->second;
  }
  Object* Find(const void* handle) { return In(by_handle_, handle); }
  Object* FindQp(int64_t context, uint32_t qpn) {
    return In(by_qpn_, QpnKey(context, qpn));
  }

  // The lowest number of another QP of `context`; 0 if there is none.
  uint32_t OtherQpn(int64_t context, uint32_t qpn) const {
    for (auto it = by_qpn_.lower_bound(QpnKey(context, 0));
         it != by_qpn_.end() && it->second->context == context; ++it) {
      if (it->second->qpn != qpn) return it->second->qpn;
    }
    return 0;
  }

  bool Knows(ObjectId id) const { return objects_.contains(id); }
  int64_t NextNumber(HandleKind kind) const {
    return made_[static_cast<size_t>(kind)] + 1;
  }

  // What `handle` meant `when`.
  ObjectId IdOf(HandleKind kind, const void* handle, uint64_t when) const {
    return AsOf(kind, when, In(by_handle_, handle),
                [&](const Object& object) { return object.handle == handle; });
  }
  // The QP that a completion on `cq` meant by `qpn`.
  ObjectId QpOf(ObjectId cq, uint32_t qpn, uint64_t when) const {
    const auto found = objects_.find(cq);
    const int64_t key =
        QpnKey(found == objects_.end() ? 0 : found->second.context, qpn);
    return AsOf(HandleKind::kQp, when, In(by_qpn_, key),
                [&](const Object& object) { return QpnKey(object) == key; });
  }

 private:
  static int64_t QpnKey(int64_t context, uint32_t qpn) {
    return context << 32 | qpn;
  }
  static int64_t QpnKey(const Object& qp) { return QpnKey(qp.context, qp.qpn); }

  template <typename Index, typename Key>
  static Object* In(const Index& index, Key key) {
    const auto found = index.find(key);
    return found == index.end() ? nullptr : found->second;
  }

  // `latest`, unless it is too new; then the last retired one with its key.
  template <typename HasKey>
  ObjectId AsOf(HandleKind kind, uint64_t when, const Object* latest,
                HasKey has_key) const {
    const auto matches = [&](const Object& object) {
      return object.id.kind == kind && object.made_at <= when &&
             has_key(object);
    };
    if (latest == nullptr) return {kind};
    if (matches(*latest)) return latest->id;
    for (auto it = retired_.rbegin(); it != retired_.rend(); ++it) {
      if (matches(**it)) return (*it)->id;
    }
    return {kind};
  }

  std::array<int64_t, kHandleKinds> made_{};
  std::map<ObjectId, Object> objects_;
  std::deque<Object*> retired_;  // Oldest first.
  // Never iterated, so addresses decide nothing.
  std::unordered_map<const void*, Object*> by_handle_;
  std::map<int64_t, Object*> by_qpn_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_OBJECT_TABLE_H_
