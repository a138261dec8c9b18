// One real channel, for protocol tests. The test plays the peer, the NIC, the
// connection manager and the engine.
#ifndef FAULTLINE_TRANSPORT_TESTING_RIG_H_
#define FAULTLINE_TRANSPORT_TESTING_RIG_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "transport/channel/channel.h"
#include "transport/channel/core.h"
#include "transport/device/environment.h"
#include "transport/device/reaper.h"
#include "transport/testing/fake_platform.h"
#include "transport/testing/fake_verbs.h"

namespace faultline::internal {

// An operation as its user sees it.
struct Tracked {
  bool done() const { return result.has_value() && result->status.ok(); }
  bool ended_as(Outcome outcome) const {
    return result.has_value() && result->outcome == outcome;
  }

  uint64_t id = 0;
  std::string buffer;
  std::optional<Completion> result;
};

struct RigOptions {
  // The peer has the same.
  DataPathOptions data = {};
  // The peer has handshake version 1: no trailers and no pads.
  bool old_peer = false;
  uint32_t max_message_bytes = 1 << 20;
  uint32_t inline_bytes = kInlineBytes;
  bool started = true;
};

// At its end every operation, buffer and verbs object must have come back.
class Rig final : private Link, private Inbox {
 public:
  using Strings = std::vector<std::string>;

  explicit Rig(const RigOptions& options = {});
  ~Rig();

  ContextCore& core() { return *core_; }
  Channel& channel() { return static_cast<Channel&>(*traffic_); }
  Sender& sender() { return channel().sender(); }
  Peer& peer() { return *peer_; }
  FakeQp& qp(Flow flow);

  // The user. Results come in Progress.

  Tracked& Send(absl::string_view payload, bool more = false);
  // By the fast path if it can.
  void Inject(absl::string_view payload);
  // As a batch does: a chain of writes, each of one of `bytes`.
  Tracked& WriteChain(absl::string_view bytes);
  // Sends an RTS. An injected message gets no result.
  Tracked& SendLarge(absl::string_view payload);
  uint64_t InjectLarge(absl::string_view payload);
  // A receive that has matched the peer's RTS.
  Tracked& ReceiveLarge(uint64_t rts_id, size_t size);
  Tracked& AddBarrier();

  // The peer.

  // Its next message on the lane of `flow`.
  std::string Frame(Flow flow, WireKind kind, uint64_t tag,
                    absl::string_view body);
  std::string Eager(absl::string_view payload) {
    return Frame(kMessages, WireKind::kEager, 0, payload);
  }
  // Each lands and completes, and progress follows.
  void PeerSends(absl::string_view payload);
  void PeerSends(WireKind kind, uint64_t tag = 0, const Control& control = {});

  // The NIC.

  // Writes `bytes` to the next receive, and returns its completion.
  ibv_wc Land(Flow flow, absl::string_view bytes);
  // The same for the peer's next part of a large message, and for a signal.
  ibv_wc LandPart(absl::string_view bytes);
  ibv_wc LandSignal(uint32_t cookie);
  // The completion of the lane's `index`th request.
  ibv_wc Ack(Flow flow, size_t index);
  // Hands completions over as one poll, and makes progress.
  void Complete(const std::vector<ibv_wc>& completions);
  // Completes each signalled request that an earlier call has not.
  void AckAll(Flow flow);

  // The engine and the manager.

  void Progress();
  void Stop();
  // Stops the channel, and collects for the last time.
  void Fence();
  // Stops it if need be.
  void Conclude();
  // Fences and concludes it if need be.
  void Quiesce();

  FakeVerbs verbs;
  FakePlatform platform;
  // What the inbox has been given: a payload, or "cookie N".
  Strings delivered;
  // The calls on the link, other than Fail and those of a drain.
  Strings told;
  absl::Status failure;
  // Whether the manager answers Established with Start.
  bool starts_late = true;

 private:
  void Connect(const RigOptions& options);
  Tracked& Track(Operation& operation);
  void SendRts(Operation* send);
  size_t IndexOf(Flow flow);

  EndpointId endpoint() const override { return peer_->id; }
  Device& device() const override { return *device_; }
  const std::shared_ptr<EndpointCounters>& counters() const override {
    return peer_->counters;
  }
  void Established() override;
  void PathProven() override { told.emplace_back("path proven"); }
  void Fail(absl::Status cause, FaultSide, Evidence) override {
    failure.Update(cause);
  }
  void Explain(absl::Status, FaultSide) override {
    told.emplace_back("explained");
  }
  void PeerClosing() override { told.emplace_back("peer closing"); }
  void CloseFinished() override { told.emplace_back("close finished"); }
  void Drained() override {}
  void Collected() override {}

  void OnEager(Channel& channel, const char* messages, size_t stride,
               size_t count) override;
  void OnMessage(Channel& channel, const Header& header,
                 absl::string_view body) override;
  void OnCookie(Channel& channel, Flow flow, uint32_t cookie) override;
  void OnStarted(Channel&) override {}
  void OnEnded(Peer&, const absl::Status&) override {}
  void OnConcluded(Peer&, const absl::Status&) override {}

  std::deque<Tracked> tracked_;
  ibv_context context_ = {};
  ibv_pd pd_ = {};
  Environment env_;
  Reaper reaper_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<ContextCore> core_;
  std::shared_ptr<DeviceQueues> queues_;
  std::shared_ptr<Peer> peer_ = std::make_shared<Peer>();
  std::unique_ptr<ChannelInterface> traffic_;
  // By lane.
  std::array<FakeQp, kFlows> qps_ = {};
  std::array<uint64_t, kFlows> peer_sent_ = {};
  std::array<size_t, kFlows> acked_ = {};
  bool stopped_ = false;
  bool fenced_ = false;
  bool concluded_ = false;
  bool quiesced_ = false;
};

inline Header HeaderOf(const PostedSend& send) {
  return FieldAt<Header>(send.bytes.data(), 0);
}
inline Control ControlOf(const PostedSend& send) {
  return FieldAt<Control>(send.bytes.data(), sizeof(Header));
}
inline ibv_wc WithStatus(ibv_wc completion, ibv_wc_status status) {
  return {
      .wr_id = completion.wr_id, .status = status, .qp_num = completion.qp_num};
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_TESTING_RIG_H_
