// The records that a flight recorder keeps outside its ring: a bounded life for
// each object, and every call that has not returned.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_HISTORY_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_HISTORY_H_

#include <cstdint>
#include <map>
#include <vector>

#include "transport/verbs/recorder/record.h"

namespace faultline::internal {

// One thread at a time.
class History {
 public:
  struct Entry {
    Record record;
    uint64_t operations_before = 0;  // Its place among those of the ring.
  };
  using Entries = std::map<int64_t, Entry>;  // By Record::serial.

  // Keeps `record` whatever else happens, until it is filed.
  void Add(const Record& record, uint64_t operations_before);
  // Puts the finished form of an added record in the life of `owner`, and drops
  // what says least if that life has grown too long.
  void File(const Record& record, ObjectId owner);
  void Forget(ObjectId owner);

  const Entries& entries() const { return entries_; }
  int64_t dropped() const { return dropped_; }

 private:
  using Life = std::vector<Entries::iterator>;

  // Drops the records of `life` before its first move to RESET, and that move.
  bool DropFirstConnection(Life& life);
  void Drop(Life& life, Life::iterator first, Life::iterator last);

  Entries entries_;
  std::map<ObjectId, Life> lives_;
  int64_t dropped_ = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_HISTORY_H_
