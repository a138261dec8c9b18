// The seam between the connection manager, which makes and destroys queue
// pairs, and the data plane, which posts to them and polls.
//
// An endpoint has one connection at a time, and a new one after each reconnect.
// The manager calls the data plane only from inside its Open, Poll and
// Link::Established. Every other call on the manager or a Link just takes note,
// so the data plane may make it from anywhere, these callbacks included.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_DATA_PLANE_H_
#define FAULTLINE_TRANSPORT_CONNECTION_DATA_PLANE_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "transport/counters.h"
#include "transport/device/device.h"
#include "transport/device/resource.h"
#include "transport/peer.h"

namespace faultline::internal {

// Ends the cause of a timeout that came while a channel was blocked.
inline constexpr const char* kPostsAreRefused =
    ", while this device kept refusing posts for lack of room";

inline constexpr size_t kMaxLanes = 16;
// For each of the data plane's two strings in a handshake.
inline constexpr size_t kMaxParameterBytes = 1024;

// The QP that one lane needs. It holds its queues until it is destroyed.
struct QpSpec {
  SharedHandle<ibv_cq> send_cq;
  SharedHandle<ibv_cq> recv_cq;
  SharedHandle<ibv_srq> srq;  // May be empty.
  // The inline size is a wish: it is lowered if the device refuses it.
  ibv_qp_cap cap = {};
  // REMOTE_ATOMIC is dropped on a device without atomics.
  unsigned int access = 0;
  int service_level = -1;  // -1 means the context's.
};

struct LaneQp {
  ibv_qp* qp = nullptr;
  ibv_qp_cap cap = {};  // What the device granted.
};

// The dialer's instance, and its id for the endpoint.
using OriginId = std::pair<uint64_t, uint64_t>;

// The same for either end.
using PeerIdentity = OriginId;

// What the peer has said of itself before its connection is made.
struct PeerIntroduction {
  // Its DataPlane::Describe. Untrusted.
  absl::string_view description;
  // The one that both speak.
  uint16_t handshake_version = 0;
  // Set on the accepting end.
  std::optional<OriginId> origin = {};
  // Whether that dialer has had a connection before.
  bool reconnecting = false;
  // Set if the connection is to be a rail of that endpoint.
  EndpointId rail_of = {};
};

// How much a failure says about what went wrong.
enum class Evidence : uint8_t {
  kFlush,  // Only that a QP is in ERR.
  kEvent,  // IBV_EVENT_QP_FATAL, which irdma raises for a dead peer too.
  kCause,
};

// What the handshake settled.
struct Agreement {
  // The same on both ends, and new for each connection.
  uint32_t epoch = 0;
  // The peer's Admission::parameters. Untrusted.
  absl::string_view peer_parameters;
  // The smaller of both ports' limits.
  uint32_t max_message_bytes = 0;
  // Whether both devices have them.
  bool has_atomics = false;
  // Random, and the same for the life of the peer's context.
  uint64_t peer_instance = 0;
  // Its id for the endpoint. A listener that has given one up makes another.
  uint64_t peer_endpoint = 0;
  // As Side::rails.
  uint8_t peer_rails = 0;
};

// The manager's side of one connection. Valid for as long as its
// ChannelInterface.
class Link {
 public:
  virtual EndpointId endpoint() const = 0;
  virtual Device& device() const = 0;
  virtual const std::shared_ptr<EndpointCounters>& counters() const = 0;

  // A successful receive completed before Start: the peer is ready, and its
  // last handshake message is late. Calls Start, even after Stop, if it can be.
  virtual void Established() = 0;
  // A probe from before Start has been answered.
  virtual void PathProven() = 0;
  // The first cause counts, unless one with better evidence comes before
  // Conclude. A fault on a port that is down becomes local.
  virtual void Fail(absl::Status cause, FaultSide side, Evidence evidence) = 0;
  // A cause that came after a failure or Stop. It only takes the place of one
  // with less evidence.
  virtual void Explain(absl::Status cause, FaultSide side) = 0;
  // The peer said goodbye. BeginClose follows, unless it has been called.
  virtual void PeerClosing() = 0;
  // Answers BeginClose: nothing is outstanding, and the goodbye is through.
  virtual void CloseFinished() = 0;
  // Answers Stop: every posted request has completed.
  virtual void Drained() = 0;
  // Answers Collect.
  virtual void Collected() = 0;

 protected:
  ~Link() = default;
};

// The data plane's side of one connection. The order of calls is
//   [Prepost [Configure [Start [BeginClose]]]] Stop Conclude Quiesced
//   destructor,
// with Collect between Stop and Quiesced if Configure succeeded. The last four
// always come, unless a QP can never be destroyed. If the
// manager is destroyed before Quiesced, this object is leaked on purpose.
class ChannelInterface {
 public:
  virtual ~ChannelInterface() = default;

  // The QPs are in INIT, one for each QpSpec: post receives. The pointers are
  // valid until Stop returns. An error fails this attempt to connect.
  virtual absl::Status Prepost(absl::Span<const LaneQp> lanes) = 0;
  // The QPs go to RTR next, from when the peer can reach them. An error fails
  // the attempt.
  virtual absl::Status Configure(const Agreement& agreement) = 0;
  // Both ends can receive, and this one may send.
  virtual void Start() = 0;
  // In its place after Stop, if the endpoint is over: what comes is orphaned.
  virtual void StartOrphaned() = 0;

  // Any number that changes with every successful completion.
  virtual uint64_t Activity() const = 0;
  // Posts a small signalled request, so that Activity changes if the peer
  // lives. Best if the peer sees a receive for it: see Link::Established.
  // Before Start, its answer leads to Link::PathProven.
  virtual void SendProbe() = 0;
  // Whether the device has had no room for its latest post.
  virtual bool blocked() const { return false; }

  // Refuse new work, finish the rest, say goodbye, and call CloseFinished. The
  // manager keeps the deadline.
  virtual void BeginClose() = 0;
  // Never post again, but keep delivering what arrives. The QPs go to ERR next;
  // call Drained when the flush is complete, or if nothing is posted. The
  // manager waits for that no longer than drain_timeout.
  // Returns for how long the results of its requests may wait for Conclude.
  virtual absl::Duration Stop() = 0;
  // That time is over: give those, but keep their buffers.
  virtual void FailRequests(const absl::Status& cause) = 0;
  // Deliver all that has arrived, in a later progress, and call Collected. If
  // `fenced`, no QP can take a request any more, and this is the last time.
  virtual void Collect(bool fenced) = 0;
  // Give every operation its result, but keep its buffers. `cause` is OK after
  // a graceful close.
  virtual void Conclude(const absl::Status& cause) = 0;
  // No NIC can reach this connection's buffers any more. Its completions may
  // still be in the CQs.
  virtual void Quiesced() = 0;
};

struct Admission {
  // Destroying it gives back the CQ room and buffers.
  std::unique_ptr<ChannelInterface> channel;
  // Both ends must arrive at the same number, from 1 to kMaxLanes.
  std::vector<QpSpec> lanes;
  // Becomes the peer's Agreement::peer_parameters.
  std::string parameters;
};

class DataPlane {
 public:
  // Make CQs and pools here, or in the first Admit. After an error DeviceDown
  // is not called; the device is closed, and opened again later.
  virtual absl::Status DeviceUp(Device& device) = 0;
  // Do not post there again, nor poll except to Collect. Drop the shared
  // objects that no ChannelInterface uses; the reference stays valid while one
  // lives. All have had Stop. Also called at shutdown.
  virtual void DeviceDown(Device& device, const absl::Status& cause) = 0;

  virtual void PortChanged(const std::string& device, int port, bool up) = 0;

  // What a peer needs to negotiate lanes with this context.
  virtual std::string Describe() const = 0;
  // Reserves all that a connection will need, before its QPs exist.
  // An error with
  // kInvalidArgument or kFailedPrecondition is final; others are tried again.
  virtual absl::StatusOr<Admission> Admit(Link& link,
                                          const PeerIntroduction& peer) = 0;

  // The endpoint's state changed. Admit may name an accepted endpoint that has
  // not been announced: that is done when it is first kReady, after Start, and
  // never if it does not get there. After kClosed or kFailed the manager
  // forgets the id, though the last ChannelInterface may still await Quiesced.
  virtual void EndpointChanged(EndpointId id, const EndpointInfo& info) = 0;
  // The same for a rail of `root`. A rail is an endpoint of its own here, which
  // makes one attempt, and is closed with its root.
  virtual void RailChanged(EndpointId root, EndpointId id,
                           const EndpointInfo& info) = 0;

 protected:
  ~DataPlane() = default;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_DATA_PLANE_H_
