// The most recent posts and completions, kept without a lock, a clock or a
// look-up. `tools/dev bench recorder_instructions` counts what a change costs.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_OPERATION_RING_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_OPERATION_RING_H_

#include <atomic>
#include <bit>
#include <climits>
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
  static constexpr int kInCall = INT_MIN;

  struct Operation {
    bool is_post() const { return requests > 0; }

    const void* object = nullptr;  // The QP, SRQ or CQ.
    int opcode = 0;
    uint32_t bytes = 0;
    uint32_t qpn = 0;  // Of a completion.
    // Of a post.
    Verb verb{};
    uint16_t requests = 0;
    int result = kInCall;
  };

  explicit OperationRing(size_t capacity)
      : slots_(std::bit_ceil(capacity)),
        mask_((slots_.size() - 1) * sizeof(Slot)) {}

  // `describe` returns the Operation. It is called once the slot is known, so
  // that its values need no registers before then.
  //
  // Returns where to store the post's result. Should other threads take the
  // ring all the way round first, that result goes to a later post.
  template <typename Describe>
  std::atomic<int>& AddPost(Describe describe) {
    const uint64_t offset = Advance();
    Slot& slot = At(offset);
    const Operation post = describe();
    slot.result.store(kInCall, std::memory_order_release);
    Fill(slot, offset, post,
         kPostMark | static_cast<uint32_t>(post.verb) << 16 | post.requests);
    return slot.result;
  }

  void AddCompletion(const Operation& completion) {
    const uint64_t offset = Advance();
    Fill(At(offset), offset, completion, completion.qpn);
  }

  // Takes a number for an operation that is recorded elsewhere.
  uint64_t Skip() { return Advance() / sizeof(Slot); }

  uint64_t end() const { return next_.load() / sizeof(Slot); }
  size_t capacity() const { return slots_.size(); }

  // Nothing if it was skipped, is not yet written, or is being overwritten.
  std::optional<Operation> Read(uint64_t number) const {
    const Slot& slot = slots_[number % capacity()];
    if (slot.offset != number * sizeof(Slot)) return std::nullopt;
    Operation operation{.object = slot.object,
                        .opcode = slot.opcode,
                        .bytes = slot.bytes,
                        .qpn = slot.detail,
                        .result = slot.result};
    operation.verb = static_cast<Verb>(operation.qpn >> 16);
    if ((operation.qpn & 0xff000000) == kPostMark &&
        operation.verb < Verb{kAllVerbs.size()}) {
      operation.requests = static_cast<uint16_t>(operation.qpn);
    }
    if (end() - number > capacity()) return std::nullopt;
    return operation;
  }

 private:
  static constexpr uint32_t kPostMark = 0xfa000000;

  struct alignas(32) Slot {
    std::atomic<int> result;
    std::atomic<int> opcode;
    std::atomic<uint32_t> bytes;
    // A QP number, which has 24 bits; or kPostMark, a verb and its requests.
    std::atomic<uint32_t> detail;
    std::atomic<const void*> object;
    std::atomic<uint64_t> offset{UINT64_MAX};
  };

  // The counter is in bytes, which saves a shift.
  uint64_t Advance() {
    return next_.fetch_add(sizeof(Slot), std::memory_order_relaxed);
  }

  Slot& At(uint64_t offset) {
    return *reinterpret_cast<Slot*>(reinterpret_cast<char*>(slots_.data()) +
                                    (offset & mask_));
  }

  static void Fill(Slot& slot, uint64_t offset, const Operation& operation,
                   uint32_t detail) {
    slot.object.store(operation.object, std::memory_order_release);
    slot.opcode.store(operation.opcode, std::memory_order_release);
    slot.bytes.store(operation.bytes, std::memory_order_release);
    slot.detail.store(detail, std::memory_order_release);
    slot.offset.store(offset, std::memory_order_release);
  }

  std::vector<Slot> slots_;
  const uint64_t mask_;
  std::atomic<uint64_t> next_{0};
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_OPERATION_RING_H_
