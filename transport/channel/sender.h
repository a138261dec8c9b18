// The sending half of a channel: requests, from their making to their results.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_SENDER_H_
#define FAULTLINE_TRANSPORT_CHANNEL_SENDER_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "transport/channel/channel_state.h"
#include "transport/channel/control_queue.h"
#include "transport/channel/flush_barriers.h"
#include "transport/channel/injection.h"
#include "transport/channel/operations.h"
#include "transport/channel/send_buffers.h"
#include "transport/memory/copy.h"

namespace faultline::internal {

// Nothing is refused here: first check CanSend or the lane's room, and that
// there is somewhere to stage the bytes.
class Sender {
 public:
  Sender(ChannelState& shared, DeviceQueues& queues);

  // The connection has started, on its terms.
  void Start();

  ControlQueue& controls() { return controls_; }
  const ControlQueue& controls() const { return controls_; }
  FlushBarriers& barriers() { return barriers_; }
  const FlushBarriers& barriers() const { return barriers_; }

  // Staging.

  // Where to write `bytes` for the request to carry: inline if they fit, and
  // otherwise in a send buffer. Null if there is none; see Refusal.
  char* Stage(Lane& lane, Operation& operation, size_t bytes,
              BufferUse use = BufferUse::kRequest) {
    if (bytes > lane.inline_bytes) return StageInBlock(operation, bytes, use);
    Carry(operation, operation.staging, bytes, {});
    operation.send_flags = IBV_SEND_INLINE;
    return operation.staging;
  }
  // The same for a message of `bytes`, its header included, and a trailer.
  char* StageMessage(Flow flow, Operation& operation, size_t bytes,
                     BufferUse use = BufferUse::kRequest) {
    return Stage(shared_.lane(flow), operation,
                 bytes + shared_.terms.trailer_bytes, use);
  }
  char* StageInBlock(Operation& operation, size_t bytes,
                     BufferUse use = BufferUse::kRequest);
  // Why there was no buffer: "try again", or why the pool cannot grow.
  absl::Status Refusal() const;
  // Frees an operation that was not submitted, with its buffer.
  void Discard(Operation* operation);

  // Registers `operation.data` on this device, unless it is.
  absl::Status Pin(Operation& operation, bool writing) {
    const Registration* registration = operation.registration;
    const ibv_mr* region =
        registration != nullptr
            ? MemoryRegistry::Existing(*registration, device_index_)
            : nullptr;
    if (region == nullptr) return PinSlowly(operation, writing);
    operation.local_key = registration->KeyIn(*region);
    return absl::OkStatus();
  }
  // Gives `request` that part of `source`, which is pinned.
  static void Describe(Operation& request, const Operation& source,
                       size_t offset, size_t length);
  // Makes `request` an RDMA read or write of the first `length` bytes of
  // `source`. Beyond the largest message, it gets only the last part, and
  // requests for the others are queued now.
  void SetRemoteTarget(Lane& lane, Operation& request, Operation& source,
                       ibv_wr_opcode opcode, size_t length, uint64_t address,
                       uint32_t rkey);
  // Leaves a request with no bytes. irdma reads the first entry of any list
  // that is not null, whatever its length.
  static void ClearSgList(Operation& request) {
    request.sg_list = nullptr;
    request.num_sge = 0;
    request.send_flags = 0;
  }

  // The fast paths. Each is for a payload of 1 byte or more, and for plain
  // options. An injection fits inline, and nobody waits for it.

  bool CanSendInline(size_t size) const {
    return size - 1 < inline_message_limit_ && shared_.credits.Has(kMessages) &&
           shared_.lane(kMessages).sends.CanInject();
  }
  [[gnu::always_inline]] void InjectMessage(InlineMessage& request,
                                            uint32_t matching_context,
                                            uint64_t tag, const void* data,
                                            size_t size) {
    Lane& carrier = shared_.lane(kMessages);
    request.piece.length =
        WriteEager(carrier, reinterpret_cast<char*>(&request.header),
                   matching_context, tag, data, size);
    Inject(carrier, request);
  }
  // After CanSendInline too. `send` has a callback.
  [[gnu::always_inline]] void SendInline(Operation* send,
                                         uint32_t matching_context,
                                         uint64_t tag, const void* data,
                                         size_t size) {
    Lane& carrier = shared_.lane(kMessages);
    const uint32_t length =
        WriteEager(carrier, send->staging, matching_context, tag, data, size);
    Carry(*send, send->staging, length, {});
    send->opcode = IBV_WR_SEND;
    send->send_flags = IBV_SEND_INLINE;
    PostAwaited(carrier, send);
  }
  // The MR from which `size` bytes of `source` can go as one write, now; or
  // null. What fits inline is better off so.
  const ibv_mr* RegionToWriteFrom(const Registration& source,
                                  size_t size) const {
    return size > inline_write_limit_ && size <= write_limit_ &&
                   shared_.lane(kOneSided).sends.CanInject()
               ? MemoryRegistry::Existing(source, device_index_)
               : nullptr;
  }
  // `put` has a callback, and holds its buffer.
  [[gnu::always_inline]] void WriteInPlace(Operation* put, LocalKey key,
                                           uint64_t address, uint32_t rkey) {
    shared_.counters.bytes_sent.Add(static_cast<int64_t>(put->size));
    Carry(*put, put->data, put->size, key);
    put->opcode = IBV_WR_RDMA_WRITE;
    put->send_flags = 0;
    put->wr.rdma = {address, rkey};
    PostAwaited(shared_.lane(kOneSided), put);
  }
  bool CanInjectWrite(size_t size) const {
    return size - 1 < inline_write_limit_ &&
           shared_.lane(kOneSided).sends.CanInject();
  }
  [[gnu::always_inline]] void InjectWrite(InlineRequest& request,
                                          const void* data, size_t size,
                                          uint64_t address, uint32_t rkey) {
    shared_.counters.bytes_sent.Add(static_cast<int64_t>(size));
    request.wr.rdma.remote_addr = address;
    request.wr.rdma.rkey = rkey;
    request.piece.addr = reinterpret_cast<uintptr_t>(data);
    request.piece.length = static_cast<uint32_t>(size);
    Inject(shared_.lane(kOneSided), request);
  }

  // Submitting.

  // Whether the peer has a receive for a message, and this end a slot.
  bool CanSend(Flow flow) const {
    return shared_.credits.Has(flow) && shared_.lane(flow).sends.HasRoom();
  }
  // A bit for each thing that a user's call can lack, and that is lacking now.
  uint32_t Shortages() const;
  // Writes the header and trailer of what StageMessage gave, and sends it with
  // a credit.
  void SendMessage(Flow flow, Operation* operation, char* staged, WireKind kind,
                   uint32_t matching_context, uint64_t tag, bool more);
  // Sends a cookie as the immediate of a request, with a credit.
  void SendImmediate(Flow flow, Operation* operation, uint32_t cookie,
                     bool more);
  void Submit(Lane& lane, Operation* operation, bool more);
  // Submits `before`, and then `last`, which has a callback.
  void SubmitChain(Lane& lane, absl::Span<ChainedRequest> before,
                   Operation* last);
  // A write of no bytes, which completes after all that is before it.
  void SubmitMarker(Lane& lane, Operation* operation);
  // Posts what waits in the lanes.
  void PostQueued();

  // Results.

  // The first of `completions` names a send of `lane`. Handles it, and perhaps
  // some after it; returns how many.
  size_t OnCompletions(Lane& lane, absl::Span<const ibv_wc> completions);
  // The peer's NIC has all of it, or the peer wants nothing of it.
  void Finish(Operation* operation);
  void Abort(Operation* operation, const absl::Status& cause);
  // Aborts every request. Their buffers are held until Release.
  void Conclude(const absl::Status& cause);
  // Their results wait no longer for that.
  void ReportHeld();
  void Release();

 private:
  struct HeldBlock {
    Block block;
    BufferUse use;
  };

  static void Carry(Operation& operation, const char* data, size_t bytes,
                    LocalKey key) {
    operation.piece = key.Entry(data, bytes);
    operation.sg_list = &operation.piece;
    operation.num_sge = 1;
  }
  // Makes the lane's next message at `message`, with a credit. Returns its
  // length.
  [[gnu::always_inline]] uint32_t WriteEager(Lane& carrier, char* message,
                                             uint32_t matching_context,
                                             uint64_t tag, const void* data,
                                             size_t size) {
    ChannelState& shared = shared_;
    shared.credits.Spend(kMessages);
    shared.counters.bytes_sent.Add(static_cast<int64_t>(size));
    shared.peer.sent.NoteMessage(tag, matching_context);
    SetField(message, offsetof(Header, matching_context), matching_context);
    SetField(message, offsetof(Header, tag), tag);
    CopyShort(message + sizeof(Header), static_cast<const char*>(data), size);
    const Trailer trailer = {carrier.sent++, shared.terms.send_epoch};
    SetField(message, offsetof(Header, epoch), trailer.epoch);
    SetField(message, offsetof(Header, sequence),
             static_cast<uint16_t>(trailer.count));
    // With the unused byte after it.
    SetField(message, offsetof(Header, kind),
             static_cast<uint16_t>(WireKind::kEager));
    SetField(message, sizeof(Header) + size, trailer);
    const auto length = static_cast<uint32_t>(sizeof(Header) + size +
                                              shared.terms.trailer_bytes);
    SetField(message, offsetof(Header, length), length);
    return length;
  }
  [[gnu::always_inline]] void PostAwaited(Lane& lane, Operation* operation) {
    operation->channel = &shared_.channel;
    if (const int error = lane.sends.PostAwaited(operation)) [[unlikely]] {
      PostFailed(lane, error);
    }
  }
  [[gnu::cold]] static void PostFailed(Lane& lane, int error);
  [[gnu::always_inline]] void Inject(Lane& lane, InlineRequest& request) {
    if (const int result = lane.sends.Inject(request)) [[unlikely]] {
      QueueRefused(lane, request, result);
    }
  }
  // An injection that the device has refused goes on as any other operation.
  [[gnu::cold]] static void QueueRefused(Lane& lane,
                                         const InlineRequest& request,
                                         int result);
  absl::Status PinSlowly(Operation& operation, bool writing);
  void Post(Lane& lane);
  [[gnu::noinline]] void OnCompletion(Lane& lane, const ibv_wc& completion);
  void WakeIfWaiting(const SendQueue& sends);
  [[gnu::cold]] void StopTrustingCompletions(Lane& lane);
  // An injected operation may not have arrived.
  void NoteLoss(const absl::Status& cause);

  ChannelState& shared_;
  size_t inline_message_limit_ = 0;
  size_t inline_write_limit_ = 0;
  size_t write_limit_ = 0;
  const uint32_t device_index_;
  SendBuffers buffers_;
  ControlQueue controls_;
  FlushBarriers barriers_;
  std::array<uint64_t, kMatchedFlows> sent_at_start_ = {};
  bool injection_lost_ = false;
  bool users_work_lost_ = false;
  // What a NIC may reach until Release.
  OperationList held_;
  std::vector<HeldBlock> held_blocks_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_SENDER_H_
