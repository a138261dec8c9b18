// The most recent posts and completions, kept without a lock, a clock or a
// look-up.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_OPERATION_RING_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_OPERATION_RING_H_

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "transport/verbs/verb.h"

namespace faultline::internal {

// Any thread may call, and so may a signal handler. Operations are numbered
// from 0.
class OperationRing {
 public:
  enum class State : uint8_t {
    kInCall = 1,
    kDone,
    kWithdrawn,  // It failed, and is recorded elsewhere.
  };

  struct Operation {
    const void* object = nullptr;  // The QP, SRQ or CQ.
    Verb verb = Verb::kPollCq;
    uint8_t opcode = 0;
    uint32_t count = 0;  // A post's requests; a completion's QP number.
    uint32_t bytes = 0;
    State state = State::kDone;
  };

  explicit OperationRing(size_t capacity)
      : slots_(std::bit_ceil(capacity)), mask_(slots_.size() - 1) {}

  uint64_t Add(const Operation& operation) {
    const uint64_t number = Claim();
    Slot& slot = slots_[number & mask_];
    slot.object.store(operation.object, std::memory_order_release);
    slot.verb.store(operation.verb, std::memory_order_release);
    slot.opcode.store(operation.opcode, std::memory_order_release);
    slot.count.store(operation.count, std::memory_order_release);
    slot.bytes.store(operation.bytes, std::memory_order_release);
    slot.state.store(operation.state, std::memory_order_release);
    slot.number.store(number, std::memory_order_release);
    return number;
  }

  // Takes a number for an operation that is recorded elsewhere.
  uint64_t Claim() { return next_.fetch_add(1, std::memory_order_relaxed); }

  // Does nothing if the ring has gone round since.
  void SetState(uint64_t number, State state) {
    Slot& slot = slots_[number & mask_];
    if (slot.number.load(std::memory_order_relaxed) == number) {
      slot.state.store(state, std::memory_order_release);
    }
  }

  uint64_t end() const { return next_.load(std::memory_order_acquire); }
  size_t capacity() const { return slots_.size(); }

  // Nothing if it is withdrawn, not yet written, or being overwritten.
  std::optional<Operation> Read(uint64_t number) const {
    const Slot& slot = slots_[number & mask_];
    if (slot.number.load() != number) return std::nullopt;
    const Operation operation{slot.object, slot.verb,  slot.opcode,
                              slot.count,  slot.bytes, slot.state};
    if (end() - number > capacity() || operation.state == State::kWithdrawn) {
      return std::nullopt;
    }
    return operation;
  }

 private:
  struct alignas(32) Slot {
    std::atomic<uint64_t> number{UINT64_MAX};
    std::atomic<const void*> object;
    std::atomic<uint32_t> count;
    std::atomic<uint32_t> bytes;
    std::atomic<Verb> verb;
    std::atomic<uint8_t> opcode;
    std::atomic<State> state;
  };

  std::vector<Slot> slots_;
  const uint64_t mask_;
  std::atomic<uint64_t> next_{0};
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_OPERATION_RING_H_
