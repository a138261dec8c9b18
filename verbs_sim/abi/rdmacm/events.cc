// Events, and the multicast groups that some of them are about.
#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "verbs_sim/abi/rdmacm/library.h"

// Null in a program without ASan.
extern "C" [[gnu::weak]] void __asan_poison_memory_region(  // NOLINT
    const volatile void* start, size_t bytes);

namespace faultline::abi::rdmacm {
namespace {

// Counts an event of the id with that handle; null if it has been destroyed.
CmaEvent* NewEvent(Librdmacm& library, uint64_t handle,
                   const sim::CmEvent& sent) {
  const std::lock_guard lock(library.mutex);
  const auto found = library.ids.find(handle);
  if (found == library.ids.end()) return nullptr;
  CmaId& id = *found->second;
  const std::lock_guard id_lock(id.mutex);
  ++id.events_read;
  return &id.events.emplace_back(CmaEvent{
      {&id, nullptr, sent.type, sent.status}, {}, &id, &library, handle});
}

// Fails if the event has been acknowledged before.
bool Retire(CmaEvent& event) {
  Librdmacm& library = *event.library;
  const std::lock_guard lock(library.mutex);
  if (event.counted_on == nullptr) return false;
  CmaId& id = *std::exchange(event.counted_on, nullptr);
  const std::lock_guard id_lock(id.mutex);
  event.type = event.event;
  library.acknowledged.splice(
      library.acknowledged.end(), id.events,
      std::find_if(id.events.begin(), id.events.end(),
                   [&](const CmaEvent& held) { return &held == &event; }));
  if (library.acknowledged.size() > kDestroyedKept)
    library.acknowledged.pop_front();
  // The real library frees it here, so ASan should see a later use.
  if (__asan_poison_memory_region != nullptr) {
    __asan_poison_memory_region(
        &event, sizeof(rdma_cm_event) + sizeof(event.private_data));
  }
  ++id.events_acknowledged;
  id.acknowledged.notify_all();
  return true;
}

int Acknowledge(CmaEvent* event) {
  if (Retire(*event)) return 0;
  CmMessage message = {.id = event->id_handle, .event = {.type = event->type}};
  event->library->link.Execute(CmOp::kReportAckedTwice, message);
  return EINVAL;
}

void CopyParameters(const sim::CmEvent& from, CmaEvent& event) {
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

bool AdoptRequest(const CmMessage& message, CmaEvent& event) {
  CmaId& listener = *event.counted_on;
  CmaId& id = AdoptId(listener.library, message.event.id);
  id.channel = listener.channel;
  id.context = listener.context;
  id.ps = listener.ps;
  id.qp_type = listener.qp_type;
  id.responder_resources = message.event.parameters.conn.responder_resources;
  id.initiator_depth = message.event.parameters.conn.initiator_depth;
  if ((listener.synchronous && MigrateId(id, nullptr) != 0) ||
      Update(id, message.route) != 0) {
    DestroyId(id, "rdma_get_cm_event");
    return false;
  }
  event.id = &id;
  event.listen_id = &listener;
  return true;
}

void AttachToGroup(CmaId& id, uint64_t cookie, CmaEvent& event) {
  const std::lock_guard lock(id.mutex);
  for (CmaMulticast& group : id.groups) {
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
bool Process(const CmMessage& message, CmaEvent& event) {
  CmaId& id = *event.counted_on;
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

int JoinGroup(CmaId& id, const sockaddr* address, bool send_only,
              void* context) {
  CmMessage message;
  if (!message.destination.Assign(address)) return EINVAL;
  {
    // Held across the call, since another thread may get the event at once.
    const std::lock_guard lock(id.mutex);
    message.value = ++id.groups_joined;
    const int error = Ask(id, CmOp::kJoinMulticast, message);
    if (error != 0) return error;
    id.groups.push_back(
        {message.destination, message.value, context, send_only});
  }
  return Complete(id);
}

int LeaveGroup(CmaId& id, const sockaddr* given) {
  CmAddress address;
  if (!address.Assign(given)) return EINVAL;
  const std::lock_guard lock(id.mutex);
  const auto group = std::ranges::find_if(id.groups, [&](const auto& joined) {
    return joined.address.SameIp(address);
  });
  if (group == id.groups.end()) return EADDRNOTAVAIL;
  if (id.qp != nullptr && group->attached) {
    ibv_detach_mcast(id.qp, &group->attached->grh.dgid, group->attached->dlid);
  }
  CmMessage message = {.value = group->cookie};
  id.groups.erase(group);
  return Ask(id, CmOp::kLeaveMulticast, message);
}

int TakeEvent(Librdmacm& library, CmMessage& message, CmaEvent*& made) {
  const auto events_lock = library.link.LockEvents();
  if (const int error = library.link.Execute(CmOp::kGetEvent, message))
    return error;
  const sim::CmEvent& sent = message.event;
  made = NewEvent(library, sent.listener != 0 ? sent.listener : sent.id, sent);
  return 0;
}

bool IsDestroyed(CmaChannel& channel) {
  const auto events_lock = channel.library.link.LockEvents();
  const std::lock_guard lock(channel.library.mutex);
  return !channel.library.live.contains(&channel);
}

int GetEvent(CmaChannel& channel, rdma_cm_event** event) {
  if (event == nullptr) return EINVAL;
  Librdmacm& library = channel.library;
  for (;;) {
    CmMessage message = {.channel = channel.handle};
    CmaEvent* made = nullptr;
    int error = TakeEvent(library, message, made);
    if (error == EAGAIN) {
      error = library.link.AwaitEvent(channel.fd);
      if (error == 0) continue;
    }
    if (error == EBADF && IsDestroyed(channel))
      return library.link.AwaitEvent(CmLink::kDestroyed);
    if (error != 0) return error;
    if (made == nullptr) continue;
    CopyParameters(message.event, *made);
    if (Process(message, *made)) {
      *event = made;
      return 0;
    }
    Acknowledge(made);
  }
}

}  // namespace

void AcknowledgeHeld(CmaId& id) {
  if (id.event == nullptr) return;
  Acknowledge(static_cast<CmaEvent*>(std::exchange(id.event, nullptr)));
}

int Complete(CmaId& id) {
  if (!id.synchronous) return 0;
  AcknowledgeHeld(id);
  if (const int error = GetEvent(CmaChannel::Of(id.channel), &id.event))
    return error;
  if (id.event->event == RDMA_CM_EVENT_REJECTED) return ECONNREFUSED;
  return std::abs(id.event->status);
}

extern "C" {

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  if (CheckChannel(__func__, channel) != 0) return MinusOneIf(EINVAL);
  CmaChannel& own = CmaChannel::Of(channel);
  return PublicCall(
      CmCall::kGetCmEvent, own.library, [&] { return GetEvent(own, event); },
      own.fd);
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  if (event == nullptr) {
    return PublicCall(CmCall::kAckCmEvent, LibraryOfCaller(),
                      [] { return EINVAL; });
  }
  auto* own = static_cast<CmaEvent*>(event);
  return PublicCall(CmCall::kAckCmEvent, *own->library,
                    [own] { return Acknowledge(own); });
}

const char* rdma_event_str(rdma_cm_event_type event) {
  static const auto* const names = [] {
    auto* all = new std::map<int, std::string>;
    for (const auto& [value, name] : kCmEventNames.entries()) {
      (*all)[value] = "RDMA_CM_EVENT_" + std::string(name);
    }
    return all;
  }();
  const auto found = names->find(event);
  return found == names->end() ? "UNKNOWN EVENT" : found->second.c_str();
}

int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
  return PublicCall(CmCall::kJoinMulticast, id, [&](CmaId& own) {
    return JoinGroup(own, addr, /*send_only=*/false, context);
  });
}

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* attr,
                           void* context) {
  return PublicCall(CmCall::kJoinMulticast, id, [&](CmaId& own) {
    constexpr uint32_t kBoth =
        RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    if (attr->comp_mask > kBoth) return ENOTSUP;
    if (attr->comp_mask != kBoth ||
        attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) {
      return EINVAL;
    }
    return JoinGroup(own, attr->addr,
                     attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
                     context);
  });
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
  return PublicCall(CmCall::kLeaveMulticast, id,
                    [&](CmaId& own) { return LeaveGroup(own, addr); });
}

}  // extern "C"
}  // namespace faultline::abi::rdmacm
