// The connection manager of every host in a run: ports, listeners, and the
// request, reply and disconnect messages of the InfiniBand CM. As on Linux, it
// moves no QP; librdmacm does, with the attributes that it is given here.
#ifndef FAULTLINE_VERBS_SIM_REMOTE_CM_SERVICE_H_
#define FAULTLINE_VERBS_SIM_REMOTE_CM_SERVICE_H_

#include <rdma/rdma_cma.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/remote/cm_protocol.h"
#include "verbs_sim/remote/server.h"
#include "verbs_sim/remote/system.h"
#include "verbs_sim/world.h"
#include "verbs_sim/world/event_queue.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim::remote {

// What a plan does to an event on its way to its channel.
struct CmEventFate {
  int copies = 1;
  Nanos delay = 0;
  std::optional<rdma_cm_event_type> becomes;
};

class CmService {
 public:
  using Faults = std::function<CmEventFate(const Session& receiver,
                                           rdma_cm_event_type type)>;

  // `world` must outlive the service, and must not run after it.
  CmService(World& world, Faults faults)
      : world_(world), faults_(std::move(faults)) {}

  // Answers the call in the session's mailbox. Returns its errno, or 0.
  int Serve(Session& session);
  // Destroys what the process left, which its peers hear of.
  void Leave(const Session& session, bool report_leaks);
  // An empty `device` is each of the host's.
  void RemoveDevice(absl::string_view host, absl::string_view device);

  // Whether the process listens, and has never had a connection or request.
  bool AwaitsFirstPeer(const Session& session) const;
  // Counts the events that clients have been shown.
  uint64_t deliveries() const { return deliveries_; }

 private:
  enum class State : uint8_t {
    kIdle,
    kBound,
    kListening,
    kAddressResolved,
    kRouteResolved,
    kRequestSent,
    kRequestReceived,
    kReplySent,
    kReplyReceived,
    kEstablished,
    kDisconnectSent,
    kDisconnectReceived,
    kTimeWait,
    kClosed,
  };

  struct Channel {
    const Session* owner;
    std::string name;
    Readiness readiness;
    std::deque<CmEvent> events;
  };

  // Its timer is the one that its state is waiting on.
  struct Id final : Timer {
    explicit Id(CmService& cm) : service(cm) {}
    void Fire() override { service.OnTimeout(*this); }
    bool datagram() const { return qp_type == IBV_QPT_UD; }

    CmService& service;
    uint64_t handle = 0;
    std::string name;
    const Session* owner = nullptr;
    HostId host = kNoHost;
    uint64_t channel = 0;
    int port_space = 0;
    ibv_qp_type qp_type = IBV_QPT_RC;
    State state = State::kIdle;
    CmRoute route;
    bool holds_port = false;
    bool reuse_address = false;
    bool one_family = false;
    uint8_t traffic_class = 0;
    uint8_t ack_timeout = 17;
    int backlog = 0;
    bool request_was_slow = false;
    bool ever_asked = false;  // A listener that has had a request.
    // A requested id that its process has yet to hear of names its listener.
    uint64_t listener = 0;
    bool mute = false;  // From the request until it is accepted.
    uint64_t peer = 0;
    uint32_t psn = 0;
    uint32_t peer_psn = 0;
    // Depths as they apply here; the QP number and RNR count are the peer's.
    rdma_conn_param agreed = {};
  };

  // cm_service.cc: channels, ids and events.
  int Dispatch(Session& session, CmOp op, CmMessage& message);
  int DispatchOn(Id& id, CmOp op, CmMessage& message);
  int CreateChannel(Session& session, CmMessage& message);
  int GetEvent(const Session& session, CmMessage& message);
  int CreateId(const Session& session, CmMessage& message);
  Id& NewId(const Session& owner, uint64_t channel);
  void DestroyId(Id& id);
  int Migrate(Id& id, uint64_t channel);
  std::deque<CmEvent> TakeEvents(uint64_t channel,
                                 const std::function<bool(const CmEvent&)>& is);
  void Raise(const Id& id, CmEvent event);
  void Enqueue(const CmEvent& event);
  std::string NextName(const std::string& host, absl::string_view kind);
  int ReportDestroyed(const Session& session, absl::string_view kind);
  Id* Find(uint64_t handle) const;

  // cm_addresses.cc: addresses, ports and routes.
  static int SetOption(Id& id, int option, uint64_t value);
  int Bind(Id& id, CmAddress address);
  bool PortIsTaken(const Id& id, const CmAddress& address, bool listen) const;
  int Listen(Id& id, int backlog);
  int ResolveAddress(Id& id, const CmMessage& message);
  int ResolveRoute(Id& id);
  int JoinMulticast(Id& id, const CmMessage& message);
  std::optional<PortInfo> PortWith(const CmAddress& address) const;
  std::optional<PortInfo> PortOf(HostId host, const CmAddress& address) const;
  Id* FindListener(const Id& caller) const;
  ibv_ah_attr PathOf(const Id& id) const;
  static void Attach(Id& id, const PortInfo& port);

  // cm_connections.cc: the messages between two ids.
  int InitQpAttr(const Id& id, CmMessage& message) const;
  int Connect(Id& id, const CmParameters& parameters);
  void SendRequest(uint64_t handle, const CmParameters& parameters);
  void OnRequest(Id& listener, Id& caller, const CmParameters& parameters);
  int Accept(Id& id, const CmParameters& parameters);
  int Establish(Id& id);
  int Reject(Id& id, int reason, const CmParameters& parameters);
  int Notify(Id& id, int event);
  int Disconnect(Id& id);
  void Abandon(Id& id);
  void Send(HostId from, uint64_t to, std::function<void(Id&)> on_arrival,
            int attempt = 0);
  void Enter(Id& id, State state);
  void OnTimeout(Id& id);

  World& world_;
  Faults faults_;
  std::map<uint64_t, Channel> channels_;
  std::map<uint64_t, std::unique_ptr<Id>> ids_;
  std::map<std::string, int> made_;  // By "HOST/KIND".
  uint64_t next_handle_ = 1;
  uint16_t next_port_ = 0;
  uint64_t deliveries_ = 0;
};

}  // namespace faultline::sim::remote

#endif  // FAULTLINE_VERBS_SIM_REMOTE_CM_SERVICE_H_
