#include "transport/verbs/recorder/history.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <cstddef>

#include "transport/verbs/verb_traits.h"

namespace faultline::internal {
namespace {

// Records compete for room only with those of their own class and verb, so that
// a loop of retries or queries cannot push out a transition or a first cause.
enum class RecordClass : uint8_t { kBirth, kChange, kTrouble, kRoutine };

struct Room {
  size_t first;   // The earliest, which stay.
  size_t latest;  // The most recent.
};

RecordClass ClassOf(const Record& record) {
  if (record.made.number != 0) return RecordClass::kBirth;
  if (record.type != Record::Type::kCall) return RecordClass::kTrouble;
  const bool reads_events =
      record.verb == Verb::kGetAsyncEvent || record.verb == Verb::kGetCqEvent;
  if (reads_events && record.error == EAGAIN) return RecordClass::kRoutine;
  if (record.error != 0) return RecordClass::kTrouble;
  return TraitsOf(record.verb).role == VerbRole::kModify
             ? RecordClass::kChange
             : RecordClass::kRoutine;
}

bool IsReset(const Record& record) {
  return record.verb == Verb::kModifyQp && record.error == 0 &&
         record.arguments.ValueOr("to", -1) == IBV_QPS_RESET;
}

}  // namespace

void History::Add(const Record& record, uint64_t operations_before) {
  entries_.emplace_hint(entries_.end(), record.serial,
                        Entry{record, operations_before});
}

void History::File(const Record& record, ObjectId owner) {
  const auto entry = entries_.find(record.serial);
  assert(entry != entries_.end());
  entry->second.record = record;
  Life& life = lives_[owner];
  life.push_back(entry);

  const RecordClass its_class = ClassOf(record);
  const Room room =
      its_class == RecordClass::kRoutine ? Room{0, 2} : Room{4, 12};
  size_t rivals = 0;
  auto victim = life.end();
  for (auto it = life.begin(); it != life.end(); ++it) {
    const Record& other = (*it)->second.record;
    if (other.verb != record.verb || ClassOf(other) != its_class) continue;
    if (rivals++ == room.first) victim = it;
  }
  if (rivals <= room.first + room.latest) return;
  // What is left must still be a sequence of transitions that can be replayed.
  if (its_class == RecordClass::kChange && DropFirstConnection(life)) return;
  Drop(life, victim, victim + 1);
}

void History::Forget(ObjectId owner) {
  const auto it = lives_.find(owner);
  if (it == lives_.end()) return;
  Drop(it->second, it->second.begin(), it->second.end());
  lives_.erase(it);
}

bool History::DropFirstConnection(Life& life) {
  const auto reset = std::find_if(life.begin(), life.end(), [](auto entry) {
    return IsReset(entry->second.record);
  });
  if (reset == life.end() || reset == life.begin()) return false;
  Drop(life, life.begin() + 1, reset + 1);
  return true;
}

void History::Drop(Life& life, Life::iterator first, Life::iterator last) {
  for (auto it = first; it != last; ++it) entries_.erase(*it);
  dropped_ += last - first;
  life.erase(first, last);
}

}  // namespace faultline::internal
