// Events, and the multicast groups that some of them are about.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <utility>

#include "tools/dropin/rdmacm/library.h"

namespace faultline::dropin::rdmacm {
namespace {

struct Event : rdma_cm_event {
  Id* counted_on = nullptr;  // For a request, its listener.
  std::array<uint8_t, 256> private_data = {};
};

void Acknowledge(Event* event) {
  Id& id = *event->counted_on;
  delete event;
  const std::lock_guard lock(id.mutex);
  ++id.events_acknowledged;
  id.acknowledged.notify_all();
}

void CopyParameters(const sim::remote::CmEvent& from, Event& event) {
  const rdma_conn_param& conn = from.parameters.conn;
  event.private_data = from.parameters.private_data;
  const void* data =
      conn.private_data_len == 0 ? nullptr : event.private_data.data();
  if (event.counted_on->datagram()) {
    event.param.ud = {data, conn.private_data_len, from.address, conn.qp_num,
                      RDMA_UDP_QKEY};
  } else {
    event.param.conn = conn;
    event.param.conn.private_data = data;
  }
}

bool AdoptRequest(const CmMessage& message, Event& event) {
  Id& listener = *event.counted_on;
  Id& id = AdoptId(message.event.id);
  id.channel = listener.channel;
  id.context = listener.context;
  id.ps = listener.ps;
  id.qp_type = listener.qp_type;
  id.responder_resources = message.event.parameters.conn.responder_resources;
  id.initiator_depth = message.event.parameters.conn.initiator_depth;
  if ((listener.synchronous && MigrateId(id, nullptr) != 0) ||
      Update(id, message.route) != 0) {
    DestroyId(id);
    return false;
  }
  event.id = &id;
  event.listen_id = &listener;
  return true;
}

void AttachToGroup(Id& id, uint64_t cookie, Event& event) {
  const std::lock_guard lock(id.mutex);
  for (Group& group : id.groups) {
    if (group.cookie != cookie) continue;
    event.param.ud.private_data = group.context;
    if (event.status != 0 || id.qp == nullptr || group.send_only) return;
    const ibv_ah_attr& address = event.param.ud.ah_attr;
    event.status =
        -VerbError(ibv_attach_mcast(id.qp, &address.grh.dgid, address.dlid));
    if (event.status == 0) {
      group.attached = address;
    } else {
      event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
    }
  }
}

// Does the library's share of an event. False if the program must not see it.
bool Process(const CmMessage& message, Event& event) {
  Id& id = *event.counted_on;
  switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      event.status = -Update(id, message.route);
      if (event.status != 0) event.event = RDMA_CM_EVENT_ADDR_ERROR;
      return true;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
      event.status = -Update(id, message.route);
      if (event.status != 0) event.event = RDMA_CM_EVENT_ROUTE_ERROR;
      return true;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
      return message.event.listener != 0 && AdoptRequest(message, event);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      Update(id, message.route);
      if (id.qp == nullptr) return true;
      event.status = -Establish(id);
      id.connect_failed = event.status != 0;
      event.event = id.connect_failed ? RDMA_CM_EVENT_CONNECT_ERROR
                                      : RDMA_CM_EVENT_ESTABLISHED;
      return true;
    case RDMA_CM_EVENT_REJECTED:
      if (!id.connect_failed) FailQp(id);
      return !id.connect_failed;
    case RDMA_CM_EVENT_DISCONNECTED:
      return !id.connect_failed;
    case RDMA_CM_EVENT_MULTICAST_JOIN:
    case RDMA_CM_EVENT_MULTICAST_ERROR:
      AttachToGroup(id, message.event.cookie, event);
      return true;
    default:
      return true;
  }
}

int JoinGroup(Id& id, const sockaddr* address, bool send_only, void* context) {
  static std::atomic<uint64_t> last_cookie = 0;
  CmMessage message = {.value = ++last_cookie};
  if (!message.destination.Assign(address)) return EINVAL;
  {
    // Held across the call, since another thread may get the event at once.
    const std::lock_guard lock(id.mutex);
    const int error = Ask(id, CmOp::kJoinMulticast, message);
    if (error != 0) return error;
    id.groups.push_back(
        {message.destination, message.value, context, send_only});
  }
  return Complete(id);
}

int LeaveGroup(Id& id, const sockaddr* given) {
  CmAddress address;
  if (!address.Assign(given)) return EINVAL;
  const std::lock_guard lock(id.mutex);
  const auto group = std::find_if(
      id.groups.begin(), id.groups.end(),
      [&](const Group& joined) { return joined.address.SameIp(address); });
  if (group == id.groups.end()) return EADDRNOTAVAIL;
  if (id.qp != nullptr && group->attached) {
    ibv_detach_mcast(id.qp, &group->attached->grh.dgid, group->attached->dlid);
  }
  CmMessage message = {.value = group->cookie};
  id.groups.erase(group);
  return Ask(id, CmOp::kLeaveMulticast, message);
}

}  // namespace

int GetEvent(rdma_event_channel* channel, rdma_cm_event** event) {
  if (event == nullptr) return EINVAL;
  for (;;) {
    CmMessage message = {.channel = static_cast<Channel*>(channel)->handle};
    int error = Link()->Ask(CmOp::kGetEvent, message, nullptr);
    if (error == EAGAIN) {
      error = Link()->AwaitEvent(channel->fd);
      if (error == 0) continue;
    }
    if (error != 0) return error;
    const sim::remote::CmEvent& sent = message.event;
    Id* id = TakeEventOf(sent.listener != 0 ? sent.listener : sent.id);
    if (id == nullptr) continue;
    auto* made = new Event{{id, nullptr, sent.type, sent.status}, id};
    CopyParameters(sent, *made);
    if (Process(message, *made)) {
      *event = made;
      return 0;
    }
    Acknowledge(made);
  }
}

void AcknowledgeHeld(Id& id) {
  if (id.event == nullptr) return;
  Acknowledge(static_cast<Event*>(std::exchange(id.event, nullptr)));
}

int Complete(Id& id) {
  if (!id.synchronous) return 0;
  AcknowledgeHeld(id);
  if (const int error = GetEvent(id.channel, &id.event)) return error;
  if (id.event->event == RDMA_CM_EVENT_REJECTED) return ECONNREFUSED;
  return std::abs(id.event->status);
}

extern "C" {

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  return PublicCall(CmCall::kGetCmEvent,
                    [&] { return GetEvent(channel, event); });
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  return PublicCall(CmCall::kAckCmEvent, [event] {
    if (event == nullptr) return EINVAL;
    Acknowledge(static_cast<Event*>(event));
    return 0;
  });
}

const char* rdma_event_str(rdma_cm_event_type event) {
  switch (event) {
#define FAULTLINE_NAME(name) \
  case RDMA_CM_EVENT_##name: \
    return "RDMA_CM_EVENT_" #name;
    FAULTLINE_NAME(ADDR_RESOLVED)
    FAULTLINE_NAME(ADDR_ERROR)
    FAULTLINE_NAME(ROUTE_RESOLVED)
    FAULTLINE_NAME(ROUTE_ERROR)
    FAULTLINE_NAME(CONNECT_REQUEST)
    FAULTLINE_NAME(CONNECT_RESPONSE)
    FAULTLINE_NAME(CONNECT_ERROR)
    FAULTLINE_NAME(UNREACHABLE)
    FAULTLINE_NAME(REJECTED)
    FAULTLINE_NAME(ESTABLISHED)
    FAULTLINE_NAME(DISCONNECTED)
    FAULTLINE_NAME(DEVICE_REMOVAL)
    FAULTLINE_NAME(MULTICAST_JOIN)
    FAULTLINE_NAME(MULTICAST_ERROR)
    FAULTLINE_NAME(ADDR_CHANGE)
    FAULTLINE_NAME(TIMEWAIT_EXIT)
#undef FAULTLINE_NAME
    default:
      return "UNKNOWN EVENT";
  }
}

int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
  return PublicCall(CmCall::kJoinMulticast, [&] {
    return JoinGroup(Id::Of(id), addr, /*send_only=*/false, context);
  });
}

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* attr,
                           void* context) {
  return PublicCall(CmCall::kJoinMulticast, [&] {
    constexpr uint32_t kBoth =
        RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    if (attr->comp_mask > kBoth) return ENOTSUP;
    if (attr->comp_mask != kBoth ||
        attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) {
      return EINVAL;
    }
    return JoinGroup(Id::Of(id), attr->addr,
                     attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
                     context);
  });
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
  return PublicCall(CmCall::kLeaveMulticast,
                    [&] { return LeaveGroup(Id::Of(id), addr); });
}

}  // extern "C"
}  // namespace faultline::dropin::rdmacm
