// The data plane's side of one connection: its lanes, credits and goodbye.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_CHANNEL_H_
#define FAULTLINE_TRANSPORT_CHANNEL_CHANNEL_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "transport/channel/device_queues.h"
#include "transport/channel/injection.h"
#include "transport/channel/layout.h"
#include "transport/channel/operations.h"
#include "transport/channel/peer.h"
#include "transport/channel/receive_queue.h"
#include "transport/channel/send_queue.h"
#include "transport/channel/wire.h"
#include "transport/connection/data_plane.h"
#include "transport/memory/copy.h"

namespace faultline::internal {

struct Core;

// How many times CheckForStalls is called in one stall_timeout.
inline constexpr int kStallChecks = 4;

// One QP of a connection.
class Lane {
 public:
  Lane(Channel& channel, Core& core, const LaneShape& shape);

  bool pooled() const {
    return shape.receives == LaneOptions::Receives::kPooled;
  }

  Channel& channel;
  const LaneShape& shape;
  SendQueue sends;
  ReceiveQueue receives;
  // The slot and generation in its wr_ids.
  uint64_t owner = 0;
  uint32_t qp_number = 0;
  uint32_t inline_bytes = 0;
  // Counts of the requests that use up a receive. `promised` is how many the
  // peer has said that it sent.
  uint16_t sent = 0;
  uint64_t arrived = 0;
  uint64_t promised = 0;

  // For how many checks in a row each half has been stuck at its mark.
  struct Stall {
    uint32_t mark = 0;
    int checks = 0;
  };
  Stall send_stall;
  Stall receive_stall;

  // What it has reserved.
  CompletionQueue* cq = nullptr;
  Block buffers;
  bool joined_srq = false;
};

// Nothing here calls back into the user, except through the Inbox, and a
// failure only takes note: operations get their results in Stop.
class Channel final : public Traffic {
 public:
  static absl::StatusOr<Admission> Admit(Core& core, Link& link,
                                         std::shared_ptr<Peer> peer,
                                         std::shared_ptr<DeviceQueues> queues,
                                         const std::vector<LaneShape>& shapes);
  ~Channel() override;

  absl::Status Prepost(absl::Span<const LaneQp> qps) override;
  absl::Status Start(const Agreement& agreement) override;
  uint64_t Activity() const override { return activity_; }
  void SendProbe() override;
  void BeginClose() override;
  void Stop(const absl::Status& cause) override;
  void Quiesced() override;

  bool running() const { return state_ == State::kRunning; }
  Core& core() const { return core_; }
  Peer& peer() const { return *peer_; }
  EndpointCounters& counters() const { return counters_; }
  const Parameters& peer_parameters() const { return peer_parameters_; }
  bool has_atomics() const { return has_atomics_; }
  // The most payload that fits a message, and a send buffer.
  size_t eager_limit() const { return eager_limit_; }
  // The same, or 0 if the peer wants every tagged payload by rendezvous.
  size_t tagged_eager_limit() const { return tagged_eager_limit_; }
  // Whether an operation can still be started for an offer that came here.
  bool takes_payloads() const { return running() && !goodbye_queued_; }
  // Only for a flow that this end has.
  Lane& lane(Flow flow) const { return *lane_of_[flow]; }
  size_t max_pieces() const { return max_pieces_; }

  // Building and submitting requests (channel_send.cc). Nothing is refused
  // here: first check CanSend or the lane's room, and StageFor.

  // Whether the peer has a receive for a message, and this end a slot.
  bool CanSend(Flow flow) const {
    return flows_[flow].credits > 0 && lane(flow).sends.HasRoom();
  }
  // Where to write `bytes` for the request to carry: inline if they fit, and
  // otherwise in a send buffer. Null if there is none; see Refusal.
  char* StageFor(Lane& lane, Operation& operation, size_t bytes) {
    if (bytes > lane.inline_bytes) return StageInBlock(operation, bytes);
    Carry(operation, operation.staging, bytes, 0);
    operation.send_flags = IBV_SEND_INLINE;
    return operation.staging;
  }
  char* StageInBlock(Operation& operation, size_t bytes);
  // Why there was no buffer: "try again", or why the pool cannot grow.
  absl::Status Refusal();
  // Frees an operation that was not submitted, with its buffer.
  void Discard(Operation* operation);
  // Registers `operation.data` on this device, unless it is.
  absl::Status Pin(Operation& operation, bool writing) {
    const ibv_mr* region =
        operation.registration != nullptr
            ? MemoryRegistry::Existing(*operation.registration, device_index_)
            : nullptr;
    if (region == nullptr) return PinSlowly(operation, writing);
    operation.lkey = region->lkey;
    return absl::OkStatus();
  }

  // The short way for a fire-and-forget payload of 1 byte or more that fits
  // inline. If it is closed, the long way must be taken.
  bool CanInjectMessage(size_t size) const {
    return size - 1 < inline_message_limit_ && flows_[kMessages].credits > 0 &&
           lane(kMessages).sends.CanInject();
  }
  [[gnu::always_inline]] void InjectMessage(InlineMessage& request,
                                            uint32_t matching_context,
                                            uint64_t tag, const void* data,
                                            size_t size) {
    Lane& carrier = lane(kMessages);
    counters().bytes_sent.Add(static_cast<int64_t>(size));
    Header& header = request.header;
    header.epoch = epoch_;
    header.sequence = carrier.sent++;
    header.length = request.piece.length = sizeof header + size;
    header.matching_context = matching_context;
    header.tag = tag;
    CopyShort(request.payload, static_cast<const char*>(data), size);
    --flows_[kMessages].credits;
    Inject(carrier, kMessages, request);
  }
  bool CanInjectWrite(size_t size) const {
    return size - 1 < inline_write_limit_ && lane(kOneSided).sends.CanInject();
  }
  [[gnu::always_inline]] void InjectWrite(InlineRequest& request,
                                          const void* data, size_t size,
                                          uint64_t address, uint32_t rkey) {
    Lane& carrier = lane(kOneSided);
    counters().bytes_sent.Add(static_cast<int64_t>(size));
    request.wr.rdma.remote_addr = address;
    request.wr.rdma.rkey = rkey;
    request.piece.addr = reinterpret_cast<uintptr_t>(data);
    request.piece.length = static_cast<uint32_t>(size);
    Inject(carrier, kOneSided, request);
  }

  // Writes the header at `staged`, and sends the message with a credit.
  void SendMessage(Flow flow, Operation* operation, char* staged, WireKind kind,
                   uint32_t matching_context, uint64_t tag, bool more) {
    Lane& carrier = lane(flow);
    const Header header = {epoch_, carrier.sent++,          kind,
                           0,      operation->piece.length, matching_context,
                           tag};
    std::memcpy(staged, &header, sizeof header);
    operation->opcode = IBV_WR_SEND;
    --flows_[flow].credits;
    Submit(carrier, operation, more);
  }
  // Sends a cookie as the immediate of a request, with a credit.
  void SendImmediate(Flow flow, Operation* operation, uint32_t cookie,
                     bool more);
  void Submit(Lane& lane, Operation* operation, bool more) {
    operation->channel = this;
    lane.sends.Add(operation);
    if (operation->injected) lane.sends.NoteInjected();
    if (more) return Wake();
    if (const int error = lane.sends.Post()) [[unlikely]] {
      PostFailed(lane, Verb::kPostSend, error);
    }
  }
  // Makes `request` an RDMA read or write of the first `length` bytes of
  // `source`, which is pinned. Beyond the largest message, it gets only the
  // last part, and requests for the others are queued now.
  void Aim(Lane& lane, Operation& request, Operation& source,
           ibv_wr_opcode opcode, size_t length, uint64_t address,
           uint32_t rkey);
  // A write of no bytes, which completes after all that is before it.
  void SubmitMarker(Lane& lane, Operation* operation);
  absl::Span<const std::unique_ptr<Lane>> lanes() const { return lanes_; }

  // Rendezvous (channel_rendezvous.cc).

  // Keeps a send until the peer clears its id.
  void AwaitClearance(Operation* send);
  // Tells the sender of an offer that none of its payload is wanted.
  void Acknowledge(uint64_t offer_id);
  // Takes `receive->size` bytes of the offer `receive->offer_id`, and concludes
  // the receive. After an error it has not been touched.
  absl::Status ReceivePayload(Operation* receive);

  // Credits (channel_control.cc).

  // Messages of `flow` have been dealt with, so the peer may send as many more.
  void ReturnCredit(Flow flow, uint16_t count = 1) {
    flows_[flow].returnable += count;
    if (flows_[flow].returnable >= flows_[flow].return_at) Wake();
  }
  // The same, but not until ReleaseCredits.
  void WithholdCredit(Flow flow) { ++flows_[flow].withheld; }
  void ReleaseCredits(Flow flow);

  // Completions (channel_completions.cc).

  void OnSendCompletion(Lane& lane, const ibv_wc& completion);
  // The first of `completions` names a receive of `lane`. Handles it, and
  // perhaps some after it; returns how many.
  size_t OnReceiveCompletions(Lane& lane, absl::Span<const ibv_wc> completions);
  void OnSharedCompletion(Lane& lane, const ibv_wc& completion,
                          const char* buffer);

  // Asks for Service in this progress, or else the next.
  void Wake();
  // Posts, replies, returns credits, says goodbye.
  void Service();
  void CheckForStalls();
  void Fail(absl::Status cause, FaultSide side);
  // Fails the connection for something that no correct peer sends.
  [[gnu::cold]] void Reject(absl::string_view what);

  // Its places in the lists of Core.
  ListLinks<Channel> all_links;
  ListLinks<Channel> awake_links;
  bool blocked = false;

 private:
  enum class State : uint8_t {
    kStarting,
    kRunning,
    kFlushing,  // A flush has come, and its cause may yet.
    kFailed,
    kStopped,
  };

  struct Credits {
    // How many messages this end may send, and the peer.
    uint16_t credits = 0;
    uint16_t allowed = 0;
    uint16_t returnable = 0;
    uint16_t withheld = 0;
    uint16_t return_at = UINT16_MAX;
  };

  Channel(Core& core, Link& link, std::shared_ptr<Peer> peer,
          std::shared_ptr<DeviceQueues> queues);

  static void Carry(Operation& operation, const char* data, size_t bytes,
                    uint32_t lkey) {
    operation.piece = {reinterpret_cast<uintptr_t>(data),
                       static_cast<uint32_t>(bytes), lkey};
    operation.sg_list = &operation.piece;
    operation.num_sge = 1;
  }
  [[gnu::always_inline]] static void Inject(Lane& lane, Flow flow,
                                            InlineRequest& request) {
    if (const int result = lane.sends.Inject(request)) [[unlikely]] {
      lane.channel.QueueRefused(flow, result);
    }
  }
  // An injection that the device has refused goes on as any other operation.
  [[gnu::cold]] void QueueRefused(Flow flow, int result);
  static void Describe(Operation& request, const Operation& source,
                       size_t offset, size_t length);

  absl::StatusOr<QpSpec> AddLane(const LaneShape& shape);
  absl::Status PinSlowly(Operation& operation, bool writing);
  Operation* NewRequest();
  // Asks for Service again after a pause.
  void RetryLater();
  [[gnu::cold]] void PostFailed(const Lane& lane, Verb verb, int error);
  void Abort(Operation* operation, const absl::Status& cause);
  // An injected operation may not have arrived.
  void NoteLoss(const absl::Status& cause);
  void CheckDrained();

  void QueueControl(Operation* carrier, WireKind kind, uint64_t tag,
                    const Control& control);
  bool CreditsAreDue() const;
  void SendControls();
  bool MaySendControl() const;
  bool SendControl(Operation* carrier);
  bool NextMessageHasLanded(const Lane& lane) const;
  void OnControl(const Header& header, const char* body);
  void AdvanceClose();
  void FinishClose();

  bool PostsCallersBuffers() const;
  absl::StatusOr<uint32_t> OpenWindow(Operation& receive);
  void ClearIncoming();
  void OnClear(uint64_t id, const Control& control);
  void OnPayload(Lane& lane, const ibv_wc& completion);
  void OnWritten();
  void FinishIncoming();
  void AbandonOffers();

  [[gnu::cold]] bool EnsureStarted();
  void Finish(Operation* operation);
  [[gnu::cold]] void OnError(Lane& lane, const ibv_wc& completion);
  [[gnu::cold]] void BadCompletion(const Lane& lane, const ibv_wc& completion,
                                   absl::string_view field);
  size_t TakeEagerRun(Lane& lane, absl::Span<const ibv_wc> completions);
  void OnReceiveCompletion(Lane& lane, const ibv_wc& completion);
  [[gnu::always_inline]] inline void OnMessage(Lane& lane,
                                               const ibv_wc& completion,
                                               const char* buffer);
  [[gnu::noinline]] void OnImmediate(Lane& lane, const ibv_wc& completion);
  bool Admits(const Lane& lane, Flow flow);

  Core& core_;
  Link& link_;
  std::shared_ptr<Peer> peer_;
  EndpointCounters& counters_;
  std::shared_ptr<DeviceQueues> queues_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::array<Lane*, kFlows> lane_of_ = {};
  std::array<Credits, kCreditedFlows> flows_;
  State state_ = State::kStarting;
  uint32_t epoch_ = 0;
  uint32_t device_index_;
  uint32_t eager_limit_ = 0;
  uint32_t tagged_eager_limit_ = 0;
  size_t inline_message_limit_ = 0;
  size_t inline_write_limit_ = 0;
  uint32_t max_message_bytes_ = 0;
  uint32_t max_pieces_ = 1;
  bool has_atomics_ = false;
  bool awake_ = false;
  uint64_t activity_ = 0;
  Parameters peer_parameters_;

  // Control messages that wait for a credit.
  OperationList controls_;
  // Sends that wait to be cleared.
  OperationList offers_;
  // Receives whose payload is on its way, and the first that is not all
  // cleared.
  OperationList incoming_;
  Operation* uncleared_ = nullptr;

  // What the device last refused for lack of room.
  const Lane* refused_receives_ = nullptr;
  const Lane* refused_payload_ = nullptr;
  absl::Status pool_error_;

  // The next control message is signalled.
  bool probing_ = false;
  // Either end is closing.
  bool winding_down_ = false;
  bool closing_ = false;
  bool goodbye_queued_ = false;
  bool goodbye_received_ = false;
  bool peer_finished_ = false;
  bool close_finished_ = false;

  // While kFlushing: the first flush, and whether more came since Service.
  absl::Status flush_cause_;
  bool flushed_lately_ = false;
  // The wr_id of a request that failed before the peer acted on it.
  uint64_t refused_id_ = 0;
  bool injection_lost_ = false;
  bool stopped_by_failure_ = false;
  bool drained_ = false;
  // What a NIC may reach until Quiesced.
  OperationList held_;
  std::vector<Block> held_blocks_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_CHANNEL_H_
