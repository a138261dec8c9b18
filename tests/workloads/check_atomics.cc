// Each add has a bit of its own, and each compare-and-swap a value of its own.
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/workloads/checks.h"

namespace faultline::workloads {
namespace {

// What a word held at some moment from `from` to `until`.
struct Reading {
  uint64_t value = 0;
  Tick from = 0;
  Tick until = 0;
  // The atomic that fetched it; null for the CPU.
  const Operation* by = nullptr;
};

uint64_t WordOf(const Sighting& seen, size_t offset) {
  uint64_t word = 0;
  std::memcpy(&word, seen.bytes.data() + offset, sizeof word);
  return word;
}

class WordCheck {
 public:
  WordCheck(const Facts& facts, int region, size_t offset, Violations& out)
      : facts_(facts), region_(region), offset_(offset), out_(out) {
    for (const Operation* op : facts.operations()) {
      if (op->key == kNone || op->action < Action::kAdd ||
          op->offset != offset ||
          facts.history().keys[op->key].region != region) {
        continue;
      }
      atomics_.push_back(op);
      if (op->action != Action::kAdd && facts.DoneAt(*op) != kNever) {
        readings_.push_back({op->result.value, op->started, op->ended, op});
      }
    }
    for (const Sighting& seen : facts.history().sightings) {
      if (seen.region == region && seen.offset == 0) {
        readings_.push_back({WordOf(seen, offset), seen.from, seen.until});
      }
    }
  }

  void Run() {
    for (const Reading& reading : readings_) {
      if (!(offset_ == kAddWord ? CheckSum(reading) : CheckSwapped(reading))) {
        return;
      }
    }
  }

 private:
  bool Report(Promise promise, const char* what, const Operation* op,
              const Reading& reading) {
    out_.push_back(
        {promise, what,
         absl::StrCat(op == nullptr ? "" : Describe(*op) + ", in ", "region ",
                      region_, " at tick ", reading.until)});
    return false;
  }

  // For an atomic whose effect `reading` shows.
  bool CheckTookEffect(const Operation& op, const Reading& reading) {
    if (IsFailed(op) || op.started > reading.until || reading.by == &op) {
      return Report(Promise::kRightBytesInOrder,
                    "an atomic took effect that failed, or had yet to run", &op,
                    reading);
    }
    const Fence fence = facts_.FenceOf(op);
    const Sighting* then = facts_.SightingAfter(region_, fence.tick);
    if (then == nullptr || reading.from < then->until) return true;
    const uint64_t word = WordOf(*then, offset_);
    if (op.started < fence.tick &&
        (offset_ == kAddWord ? (word & op.operand) != 0 : word == op.operand)) {
      return true;
    }
    return Report(fence.promise, "an atomic took effect when it no longer may",
                  &op, reading);
  }

  bool CheckSum(const Reading& reading) {
    uint64_t unexplained = reading.value;
    for (const Operation* add : atomics_) {
      unexplained &= ~add->operand;
      if (reading.value & add->operand) {
        if (!CheckTookEffect(*add, reading)) return false;
      } else if (add->operand != 0 && facts_.DoneAt(*add) < reading.from) {
        return Report(add->injected() ? Promise::kFlushCovers
                                      : Promise::kRightBytesInOrder,
                      "an add was done, and is not in the sum", add, reading);
      }
    }
    return unexplained == 0 ||
           Report(Promise::kRightBytesInOrder,
                  "a sum has more than was added to it", nullptr, reading);
  }

  bool CheckSwapped(const Reading& reading) {
    bool explained = reading.value == 0;
    for (const Operation* swap : atomics_) {
      const bool done = facts_.DoneAt(*swap) != kNever;
      const bool swapped = done && swap->result.value == swap->expected;
      if (reading.value == swap->operand && (swapped || !done)) {
        if (!CheckTookEffect(*swap, reading)) return false;
        explained = true;
      }
      const bool swapped_too = reading.by != nullptr && reading.by != swap &&
                               reading.by->expected == reading.value;
      if (swapped && reading.value == swap->expected &&
          (swap->ended < reading.from || swapped_too)) {
        return Report(Promise::kRightBytesInOrder,
                      "a word still has the value that was swapped out", swap,
                      reading);
      }
    }
    return explained || Report(Promise::kRightBytesInOrder,
                               "a word has a value that nobody swapped in",
                               nullptr, reading);
  }

  const Facts& facts_;
  const int region_;
  const size_t offset_;
  Violations& out_;
  Operations atomics_;
  std::vector<Reading> readings_;
};

}  // namespace

void CheckAtomics(const Facts& facts, Violations& out) {
  for (int region = 0; region < std::ssize(facts.history().regions); ++region) {
    WordCheck(facts, region, kAddWord, out).Run();
    WordCheck(facts, region, kSwapWord, out).Run();
  }
}

}  // namespace faultline::workloads
