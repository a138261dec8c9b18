// The messages between two ids. They cross the fabric at once if it lets them,
// and are otherwise sent again, as the CM's datagrams are.
#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/time/time.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/remote/cm_service.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim::remote {
namespace {

// Linux sends a message 16 times, about four seconds apart.
constexpr int kAttempts = 16;
constexpr Nanos kResendInterval = 4 * kSecond;
constexpr Nanos kTimeWait = kSecond;
// A request that finds no listener counts as that slow. Programs such as
// perftest tell a peer to connect just before they listen, and rely on real
// address resolution taking longer than that.
constexpr Nanos kSlowRequest = kSecond / 10;

// The private data that each message has room for. A receiver gets all of it.
constexpr uint8_t kRequestRoom = 56;
constexpr uint8_t kReplyRoom = 196;
constexpr uint8_t kRejectRoom = 148;
constexpr uint8_t kDatagramRequestRoom = 180;
constexpr uint8_t kDatagramReplyRoom = 136;

// The statuses of a refused datagram request.
constexpr int kDatagramNoService = 1;
constexpr int kDatagramRejected = 2;

constexpr uint8_t kMaxRetries = 7;

// The sender's parameters, as its peer sees them.
CmParameters AsReceived(CmParameters parameters, uint8_t room) {
  rdma_conn_param& conn = parameters.conn;
  std::swap(conn.responder_resources, conn.initiator_depth);
  conn.retry_count = std::min(conn.retry_count, kMaxRetries);
  conn.rnr_retry_count = std::min(conn.rnr_retry_count, kMaxRetries);
  conn.private_data_len = room;
  return parameters;
}

}  // namespace

void CmService::Enter(Id& id, State state) {
  id.state = state;
  Scheduler& scheduler = CoreOf(world_).scheduler();
  if (state == State::kRequestSent || state == State::kReplySent ||
      state == State::kDisconnectSent) {
    scheduler.Set(id, scheduler.now() + kAttempts * kResendInterval);
  } else if (state == State::kTimeWait) {
    scheduler.Set(id, scheduler.now() + kTimeWait);
  } else {
    id.Cancel();
  }
}

void CmService::OnTimeout(Id& id) {
  if (id.state == State::kTimeWait) {
    Enter(id, State::kClosed);
    Raise(id, {.type = RDMA_CM_EVENT_TIMEWAIT_EXIT});
  } else if (id.state == State::kDisconnectSent) {
    Enter(id, State::kTimeWait);
    Raise(id, {.type = RDMA_CM_EVENT_DISCONNECTED, .status = -ETIMEDOUT});
  } else {
    Enter(id, State::kClosed);
    Raise(id, {.type = RDMA_CM_EVENT_UNREACHABLE, .status = -ETIMEDOUT});
  }
}

void CmService::Send(HostId from, uint64_t to,
                     std::function<void(Id&)> on_arrival, int attempt) {
  Id* receiver = Find(to);
  if (receiver == nullptr || attempt == kAttempts) return;
  if (FabricOf(world_).Connected(from, receiver->host)) {
    on_arrival(*receiver);
    return;
  }
  world_.At(world_.now() + absl::Nanoseconds(kResendInterval),
            [=, this] { Send(from, to, on_arrival, attempt + 1); });
}

int CmService::InitQpAttr(const Id& id, CmMessage& message) const {
  if (id.route.port == 0) return EINVAL;
  ibv_qp_attr& attr = message.qp_attr;
  attr = {.qp_state = attr.qp_state, .port_num = id.route.port};
  int& mask = message.number;
  if (id.datagram() || id.state < State::kRequestSent ||
      attr.qp_state == IBV_QPS_INIT) {
    mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
           (id.datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    if (id.datagram()) {
      attr.qkey = RDMA_UDP_QKEY;
    } else if (id.state >= State::kRequestSent) {
      attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
      if (id.agreed.responder_resources != 0) {
        attr.qp_access_flags |=
            IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
      }
    }
    return 0;
  }
  if (id.state < State::kRequestReceived || id.state > State::kEstablished) {
    return EINVAL;
  }
  const bool reliable = id.qp_type == IBV_QPT_RC;
  if (attr.qp_state == IBV_QPS_RTR) {
    mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
           IBV_QP_RQ_PSN;
    if (reliable) mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    attr.ah_attr = PathOf(id);
    attr.path_mtu = id.route.mtu;
    attr.dest_qp_num = id.agreed.qp_num;
    attr.rq_psn = id.peer_psn;
    attr.max_dest_rd_atomic = id.agreed.responder_resources;
    return 0;
  }
  if (attr.qp_state != IBV_QPS_RTS) return EINVAL;
  mask = IBV_QP_STATE | IBV_QP_SQ_PSN;
  if (reliable) {
    mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
            IBV_QP_MAX_QP_RD_ATOMIC;
  }
  attr.sq_psn = id.psn;
  attr.timeout = id.ack_timeout;
  attr.retry_cnt = id.agreed.retry_count;
  attr.rnr_retry = id.agreed.rnr_retry_count;
  attr.max_rd_atomic = id.agreed.initiator_depth;
  return 0;
}

int CmService::Connect(Id& id, const CmParameters& parameters) {
  const uint8_t room = id.datagram() ? kDatagramRequestRoom : kRequestRoom;
  if (id.state != State::kRouteResolved ||
      parameters.conn.private_data_len > room) {
    return EINVAL;
  }
  id.agreed = parameters.conn;
  id.agreed.retry_count = std::min(id.agreed.retry_count, kMaxRetries);
  Enter(id, State::kRequestSent);
  SendRequest(id.handle, AsReceived(parameters, room));
  return 0;
}

void CmService::SendRequest(uint64_t handle, const CmParameters& parameters) {
  Id* id = Find(handle);
  if (id == nullptr || id->state != State::kRequestSent) return;
  Id* listener = FindListener(*id);
  const std::optional<PortInfo> named = PortWith(id->route.destination);
  HostId far = named ? named->host : id->host;
  if (listener != nullptr) far = listener->host;
  if (!FabricOf(world_).Connected(id->host, far)) {
    world_.At(world_.now() + absl::Nanoseconds(kResendInterval),
              [=, this] { SendRequest(handle, parameters); });
  } else if (listener != nullptr) {
    OnRequest(*listener, *id, parameters);
  } else if (!std::exchange(id->request_was_slow, true)) {
    world_.At(world_.now() + absl::Nanoseconds(kSlowRequest),
              [=, this] { SendRequest(handle, parameters); });
  } else if (FabricOf(world_).Connected(far, id->host)) {
    Enter(*id, State::kClosed);
    Raise(*id, id->datagram() ? CmEvent{.type = RDMA_CM_EVENT_UNREACHABLE,
                                        .status = kDatagramNoService}
                              : CmEvent{.type = RDMA_CM_EVENT_REJECTED,
                                        .status = kRejectNoService});
  }
}

void CmService::OnRequest(Id& listener, Id& caller,
                          const CmParameters& parameters) {
  listener.ever_asked = true;
  const auto waiting =
      std::count_if(ids_.begin(), ids_.end(), [&](const auto& entry) {
        return entry.second->listener == listener.handle;
      });
  Id& id = NewId(*listener.owner, listener.channel);
  id.port_space = listener.port_space;
  id.qp_type = caller.qp_type;
  id.traffic_class = caller.traffic_class;
  id.listener = listener.handle;
  id.peer = caller.handle;
  id.peer_psn = caller.psn;
  id.agreed = parameters.conn;
  id.route = {.source = caller.route.destination,
              .destination = caller.route.source,
              .has_path = true,
              .destination_gid = caller.route.source_gid,
              .destination_lid = caller.route.source_lid};
  caller.peer = id.handle;
  Enter(id, State::kRequestReceived);
  const std::optional<PortInfo> port = PortOf(id.host, id.route.source);
  if (!port || waiting >= listener.backlog) {
    DestroyId(id);
    return;
  }
  Attach(id, *port);
  id.route.mtu = caller.route.mtu = std::min(id.route.mtu, caller.route.mtu);
  caller.route.destination_gid = port->gid;
  caller.route.destination_lid = port->lid;
  Raise(id, {.type = RDMA_CM_EVENT_CONNECT_REQUEST,
             .listener = listener.handle,
             .parameters = parameters});
  id.mute = true;
}

int CmService::Accept(Id& id, const CmParameters& parameters) {
  const uint8_t room = id.datagram() ? kDatagramReplyRoom : kReplyRoom;
  if (id.state != State::kRequestReceived ||
      parameters.conn.private_data_len > room) {
    return EINVAL;
  }
  id.mute = false;
  id.agreed.responder_resources = parameters.conn.responder_resources;
  id.agreed.initiator_depth = parameters.conn.initiator_depth;
  Enter(id, id.datagram() ? State::kClosed : State::kReplySent);
  const CmParameters reply = AsReceived(parameters, room);
  Send(id.host, id.peer, [this, reply, psn = id.psn](Id& caller) {
    if (caller.state != State::kRequestSent) return;
    if (caller.datagram()) {
      Enter(caller, State::kClosed);
      Raise(caller, {.type = RDMA_CM_EVENT_ESTABLISHED,
                     .parameters = reply,
                     .address = PathOf(caller)});
      return;
    }
    const uint8_t retry_count = caller.agreed.retry_count;
    caller.agreed = reply.conn;
    caller.agreed.retry_count = retry_count;
    caller.peer_psn = psn;
    Enter(caller, State::kReplyReceived);
    Raise(caller,
          {.type = RDMA_CM_EVENT_CONNECT_RESPONSE, .parameters = reply});
  });
  return 0;
}

int CmService::Establish(Id& id) {
  if (id.state != State::kReplyReceived) return EINVAL;
  Enter(id, State::kEstablished);
  Send(id.host, id.peer,
       [this](Id& peer) { Notify(peer, IBV_EVENT_COMM_EST); });
  return 0;
}

int CmService::Notify(Id& id, int event) {
  if (event != IBV_EVENT_COMM_EST) return EINVAL;
  if (id.state == State::kEstablished) return EISCONN;
  if (id.state != State::kReplySent) return EINVAL;
  Enter(id, State::kEstablished);
  Raise(id, {.type = RDMA_CM_EVENT_ESTABLISHED});
  return 0;
}

int CmService::Reject(Id& id, int reason, const CmParameters& parameters) {
  const uint8_t room = id.datagram() ? kDatagramReplyRoom : kRejectRoom;
  if (id.state < State::kRequestSent || id.state > State::kReplyReceived ||
      parameters.conn.private_data_len > room) {
    return EINVAL;
  }
  Enter(id, State::kClosed);
  const CmEvent event = {.type = id.datagram() ? RDMA_CM_EVENT_UNREACHABLE
                                               : RDMA_CM_EVENT_REJECTED,
                         .status = id.datagram() ? kDatagramRejected : reason,
                         .parameters = AsReceived(parameters, room)};
  Send(id.host, id.peer, [this, event](Id& peer) {
    if (peer.state > State::kEstablished) return;
    Enter(peer, State::kClosed);
    Raise(peer, event);
  });
  return 0;
}

int CmService::Disconnect(Id& id) {
  if (id.state < State::kRequestSent || id.datagram()) return EINVAL;
  const auto finish = [this](Id& initiator) {
    if (initiator.state != State::kDisconnectSent) return;
    Enter(initiator, State::kTimeWait);
    Raise(initiator, {.type = RDMA_CM_EVENT_DISCONNECTED});
  };
  if (id.state == State::kDisconnectReceived) {
    Enter(id, State::kTimeWait);
    Send(id.host, id.peer, finish);
  } else if (id.state == State::kEstablished) {
    Enter(id, State::kDisconnectSent);
    // A peer that no longer knows the connection answers all the same.
    if (Find(id.peer) == nullptr) finish(id);
    Send(id.host, id.peer, [this](Id& peer) {
      if (peer.state < State::kReplySent ||
          peer.state > State::kDisconnectSent) {
        return;
      }
      Enter(peer, State::kDisconnectReceived);
      Raise(peer, {.type = RDMA_CM_EVENT_DISCONNECTED});
    });
  }
  return 0;
}

// What the peer hears when an id is destroyed in each state.
void CmService::Abandon(Id& id) {
  id.mute = true;
  if (id.state == State::kRequestSent) {
    if (!id.datagram()) Reject(id, kRejectTimeout, {});
  } else if (id.state < State::kEstablished) {
    Reject(id, kRejectByConsumer, {});
  } else {
    Disconnect(id);
  }
}

}  // namespace faultline::sim::remote
