// The data plane's side of one connection, from admission to its release.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_CHANNEL_H_
#define FAULTLINE_TRANSPORT_CHANNEL_CHANNEL_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "transport/channel/channel_state.h"
#include "transport/channel/closing_handshake.h"
#include "transport/channel/receiver.h"
#include "transport/channel/rendezvous.h"
#include "transport/channel/sender.h"
#include "transport/connection/data_plane.h"

namespace faultline::internal {

// Joins a sender, a receiver, the rendezvous and the closing handshake. Nothing
// here calls back into the user, except through the Inbox, and a failure only
// takes note: operations get their results in Conclude.
class Channel final : public ChannelInterface {
 public:
  static absl::StatusOr<Admission> Admit(ContextCore& core, Link& link,
                                         std::shared_ptr<Peer> peer,
                                         std::shared_ptr<DeviceQueues> queues,
                                         const std::vector<LaneShape>& shapes);
  ~Channel() override;

  absl::Status Prepost(absl::Span<const LaneQp> qps) override;
  absl::Status Configure(const Agreement& agreement) override;
  void Start() override;
  void StartOrphaned() override;
  uint64_t Activity() const override { return shared_.activity; }
  void SendProbe() override { sender_.controls().SendProbe(); }
  void BeginClose() override;
  absl::Duration Stop() override;
  void FailRequests(const absl::Status& cause) override;
  void Collect(bool fenced) override;
  void Conclude(const absl::Status& cause) override;
  void Quiesced() override;

  Sender& sender() { return sender_; }
  Receiver& receiver() { return receiver_; }
  Rendezvous& rendezvous() { return rendezvous_; }
  ContextCore& core() const { return shared_.core; }
  Peer& peer() const { return shared_.peer; }
  EndpointCounters& counters() const { return shared_.counters; }
  DeviceQueues& queues() const { return *queues_; }
  const Terms& terms() const { return shared_.terms; }
  // Only for a flow that this end has.
  Lane& lane(Flow flow) const { return shared_.lane(flow); }
  absl::Span<const std::unique_ptr<Lane>> lanes() const {
    return shared_.lanes;
  }
  bool running() const { return shared_.running(); }
  bool takes_work() const { return running() && !closing_.under_way(); }
  // Whether the peer can reach its QPs.
  bool exposed() const { return exposure_ == Exposure::kExposed; }
  // After that, all of the user's work has been acknowledged.
  bool said_goodbye() const { return closing_.said_goodbye(); }
  bool answers_rts() const { return running() && !said_goodbye(); }

  // Messages of `flow` have been dealt with, so the peer may send as many more.
  void ReturnCredit(Flow flow, uint16_t count = 1) {
    if (shared_.credits.Return(flow, count)) Wake();
  }
  // The same, but not until ReleaseCredits.
  void WithholdCredit(Flow flow) { shared_.credits.Withhold(flow); }
  void ReleaseCredits(Flow flow) {
    if (shared_.credits.Release(flow)) Wake();
  }
  uint16_t window(Flow flow) const { return shared_.credits.window(flow); }

  // For the engine.

  // Asks for Service in this progress, or else the next.
  void Wake() {
    if (!awake_) Enlist();
  }
  // Whether its CQs must be polled until they are empty, before Service.
  bool collects() const { return collection_ != Collection::kNone; }
  // Posts, replies, returns credits, says goodbye.
  void Service();
  // Whether it wants Service again after a pause.
  bool blocked() const override { return blocked_; }
  void CheckForStalls();

  // For its parts, and the inbox.

  void Fail(absl::Status cause, FaultSide side,
            Evidence evidence = Evidence::kCause);
  // Fails the connection for something that no correct peer sends, and takes
  // nothing more from it.
  [[gnu::cold]] void Reject(absl::string_view what);
  // Also takes the successes of a queue that is no longer trusted.
  [[gnu::cold]] void OnError(Lane& lane, const ibv_wc& completion);
  [[gnu::cold]] void BadCompletion(const Lane& lane, const ibv_wc& completion,
                                   absl::string_view field);
  [[gnu::cold]] void PostFailed(const Lane& lane, Verb verb, int error);
  void RetryLater();
  void OnGoodbye();

  // Its places in the lists of ContextCore.
  ListLinks<Channel> all_links;
  ListLinks<Channel> awake_links;

 private:
  using State = ChannelState::State;
  // What the manager has asked to have delivered.
  enum class Collection : uint8_t { kNone, kSoFar, kFinal };
  // Whether the peer can reach the QPs.
  enum class Exposure : uint8_t { kNotYet, kExposed, kFenced };

  Channel(ContextCore& core, Link& link, std::shared_ptr<Peer> peer,
          std::shared_ptr<DeviceQueues> queues);

  Parameters OwnParameters() const;
  void Enlist();
  void TakeNoMoreWork();
  void ServiceRunning();
  void AdvanceClose();
  ClosingHandshake::Facts ClosingFacts() const;
  void FinishClose();
  void FinishCollecting();

  // First, since the parts refer to them.
  const std::shared_ptr<Peer> peer_;
  const std::shared_ptr<DeviceQueues> queues_;
  ChannelState shared_;
  Sender sender_;
  Receiver receiver_;
  Rendezvous rendezvous_;
  ClosingHandshake closing_;
  Parameters parameters_;
  Collection collection_ = Collection::kNone;
  Exposure exposure_ = Exposure::kNotYet;
  bool has_collected_ = false;
  bool awake_ = false;
  bool blocked_ = false;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_CHANNEL_H_
