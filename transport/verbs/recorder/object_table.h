// Gives verbs objects their names, and remembers them a while after they go.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_OBJECT_TABLE_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_OBJECT_TABLE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "transport/verbs/recorder/record.h"

namespace faultline::internal {

// Never reads through a handle, which may have been destroyed. One thread at a
// time; the const methods do not allocate.
//
// Addresses and QP numbers are reused, so look-ups say when the handle was
// used, on any clock that never runs backwards.
class ObjectTable {
 public:
  static constexpr uint64_t kNow = UINT64_MAX;

  struct Object {
    ObjectId id;
    int64_t address = 0;
    uint64_t made_at = 0;
    int64_t context = 0;  // The number of the context that it belongs to.
    uint32_t qpn = 0;
    bool alive = true;
    // Events read, less events acknowledged.
    int64_t unacked_cq_events = 0;
    int64_t unacked_async_events = 0;
  };

  // Numbers `object`, which was made from `parent`.
  ObjectId Add(Object object, ObjectId parent);
  // Notes that `id` is gone; with a context, all that it held.
  void Retire(ObjectId id);
  // Forgets the object that went first, while more than `kept` have gone.
  std::optional<ObjectId> ForgetOne(size_t kept);

  Object* Find(ObjectId id);
  bool Knows(ObjectId id) const { return objects_.contains(id); }
  // Replaces the addresses in `arguments` by numbers.
  void Number(Arguments& arguments, uint64_t when) const;
  // The QP that a completion on `cq` means by `qpn`.
  ObjectId QpOf(ObjectId cq, uint32_t qpn, uint64_t when) const;

 private:
  using Index = std::unordered_map<int64_t, const Object*>;

  static int64_t AddressKey(const Object& object) { return object.address; }
  static int64_t QpnKey(const Object& object) {
    return object.context << 32 | object.qpn;
  }
  ObjectId LookUp(const Index& index, int64_t (*key_of)(const Object&),
                  const Object& wanted, uint64_t when) const;

  std::array<int64_t, kHandleKinds> made_{};
  std::map<ObjectId, Object> objects_;
  std::deque<const Object*> gone_;  // Oldest first.
  Index by_address_;                // Each holds the latest for its key.
  Index by_qpn_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_OBJECT_TABLE_H_
