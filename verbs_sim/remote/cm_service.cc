#include "verbs_sim/remote/cm_service.h"

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim::remote {
namespace {

int StatusOfInjected(rdma_cm_event_type type) {
  switch (type) {
    case RDMA_CM_EVENT_REJECTED:
      return kRejectByConsumer;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_MULTICAST_ERROR:
      return -ETIMEDOUT;
    default:
      return 0;
  }
}

}  // namespace

int CmService::Serve(Session& session) {
  ClientMailbox& mailbox = *session.mailbox;
  auto& message = *FromWord<CmMessage*>(mailbox.arguments[0]);
  const int error = Dispatch(session, static_cast<CmOp>(mailbox.code), message);
  if (const Id* id = Find(message.id)) message.route = id->route;
  mailbox.result = ToWord(error);
  return error;
}

int CmService::Dispatch(Session& session, CmOp op, CmMessage& message) {
  switch (op) {
    case CmOp::kCreateChannel:
      return CreateChannel(session, message);
    case CmOp::kDestroyChannel:
      return channels_.erase(message.channel) == 1
                 ? 0
                 : ReportDestroyed(session, "event channel");
    case CmOp::kGetEvent:
      return GetEvent(session, message);
    case CmOp::kCreateId:
      return CreateId(session, message);
    default:
      Id* id = Find(message.id);
      return id == nullptr ? ReportDestroyed(session, "rdma_cm_id")
                           : DispatchOn(*id, op, message);
  }
}

int CmService::DispatchOn(Id& id, CmOp op, CmMessage& message) {
  switch (op) {
    case CmOp::kDestroyId:
      DestroyId(id);
      return 0;
    case CmOp::kMigrateId:
      return Migrate(id, message.channel);
    case CmOp::kSetOption:
      return SetOption(id, message.number, message.value);
    case CmOp::kBindAddr:
      return Bind(id, message.source);
    case CmOp::kResolveAddr:
      return ResolveAddress(id, message);
    case CmOp::kResolveRoute:
      return ResolveRoute(id);
    case CmOp::kListen:
      return Listen(id, message.number);
    case CmOp::kInitQpAttr:
      return InitQpAttr(id, message);
    case CmOp::kConnect:
      return Connect(id, message.parameters);
    case CmOp::kAccept:
      return Accept(id, message.parameters);
    case CmOp::kEstablish:
      return Establish(id);
    case CmOp::kReject:
      return Reject(id, message.number, message.parameters);
    case CmOp::kNotify:
      return Notify(id, message.number);
    case CmOp::kDisconnect:
      return Disconnect(id);
    case CmOp::kJoinMulticast:
      return JoinMulticast(id, message);
    case CmOp::kLeaveMulticast:
      TakeEvents(id.channel, [&](const CmEvent& event) {
        return event.id == id.handle && event.cookie == message.value;
      });
      return 0;
    case CmOp::kAwaitAcks:
      world_.Report(
          {.kind = FindingKind::kUnackedEvent,
           .host = id.owner->host,
           .object = id.name,
           .message = absl::StrCat("destroying or migrating ", id.name,
                                   " would block for ever: ", message.number,
                                   " events were taken and ", message.value,
                                   " acknowledged")});
      return 0;
    default:
      return ENOSYS;
  }
}

std::string CmService::NextName(const std::string& host,
                                absl::string_view kind) {
  const std::string stem = absl::StrCat(host, "/", kind);
  return absl::StrCat(stem, ++made_[stem]);
}

int CmService::ReportDestroyed(const Session& session, absl::string_view kind) {
  world_.Report({.kind = FindingKind::kUseAfterDestroy,
                 .host = session.host,
                 .message = absl::StrCat(
                     session.program, " gave librdmacm a destroyed ", kind)});
  return EINVAL;
}

CmService::Id* CmService::Find(uint64_t handle) const {
  const auto found = ids_.find(handle);
  return found == ids_.end() ? nullptr : found->second.get();
}

int CmService::CreateChannel(Session& session, CmMessage& message) {
  Channel channel = {.owner = &session};
  if (!channel.readiness.Open()) return errno;
  channel.name = NextName(session.host, "cm_channel");
  session.Attach(channel.readiness.client_end());
  message.channel = next_handle_++;
  channels_.emplace(message.channel, std::move(channel));
  return 0;
}

CmService::Id& CmService::NewId(const Session& owner, uint64_t channel) {
  auto id = std::make_unique<Id>(*this);
  id->handle = next_handle_++;
  id->name = NextName(owner.host, "cm_id");
  id->owner = &owner;
  id->host = world_.host(owner.host).id();
  id->channel = channel;
  id->psn = static_cast<uint32_t>(CoreOf(world_).choices().Bits()) & 0xffffff;
  auto& slot = ids_[id->handle];
  slot = std::move(id);
  return *slot;
}

int CmService::CreateId(const Session& session, CmMessage& message) {
  if (!channels_.contains(message.channel)) {
    return ReportDestroyed(session, "event channel");
  }
  const int space = message.number;
  if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IPOIB &&
      space != RDMA_PS_IB) {
    return EINVAL;
  }
  Id& id = NewId(session, message.channel);
  id.port_space = space;
  id.qp_type = static_cast<ibv_qp_type>(message.value);
  message.id = id.handle;
  return 0;
}

void CmService::DestroyId(Id& id) {
  Abandon(id);
  const uint64_t handle = id.handle;
  TakeEvents(id.channel, [handle](const CmEvent& event) {
    return event.id == handle || event.listener == handle;
  });
  ids_.erase(handle);
  std::vector<Id*> unheard;
  for (const auto& [key, other] : ids_) {
    if (other->listener == handle) unheard.push_back(other.get());
  }
  for (Id* request : unheard) DestroyId(*request);
}

int CmService::Migrate(Id& id, uint64_t channel) {
  if (!channels_.contains(channel)) {
    return ReportDestroyed(*id.owner, "event channel");
  }
  const std::deque<CmEvent> events =
      TakeEvents(id.channel, [&id](const CmEvent& event) {
        return event.id == id.handle || event.listener == id.handle;
      });
  id.channel = channel;
  for (const auto& [key, other] : ids_) {
    if (other->listener == id.handle) other->channel = channel;
  }
  for (const CmEvent& event : events) Enqueue(event);
  return 0;
}

void CmService::Leave(const Session& session, bool report_leaks) {
  const auto leak = [&](const std::string& name) {
    if (!report_leaks) return;
    world_.Report({.kind = FindingKind::kLeak,
                   .host = session.host,
                   .object = name,
                   .message = absl::StrCat(name, " was alive when ",
                                           session.program, " exited")});
  };
  for (auto next = ids_.begin(); next != ids_.end();) {
    const uint64_t handle = next->first;
    if (Id& id = *next->second; id.owner == &session) {
      if (id.listener == 0) leak(id.name);
      DestroyId(id);
    }
    next = ids_.upper_bound(handle);
  }
  std::erase_if(channels_, [&](const auto& entry) {
    if (entry.second.owner != &session) return false;
    leak(entry.second.name);
    return true;
  });
}

void CmService::RemoveDevice(absl::string_view host, absl::string_view device) {
  for (const auto& [handle, id] : ids_) {
    const absl::string_view own = id->route.device.data();
    if (id->owner->host != host || own.empty()) continue;
    if (!device.empty() && own != device) continue;
    Enter(*id, State::kClosed);
    Raise(*id, {.type = RDMA_CM_EVENT_DEVICE_REMOVAL});
  }
}

bool CmService::AwaitsFirstPeer(const Session& session) const {
  bool listens = false;
  for (const auto& [handle, id] : ids_) {
    if (id->owner != &session) continue;
    if (id->ever_asked || id->state > State::kListening) return false;
    listens = listens || id->state == State::kListening;
  }
  return listens;
}

// ---- Events.

void CmService::Raise(const Id& id, CmEvent event) {
  if (id.mute) return;
  event.id = id.handle;
  const CmEventFate fate = faults_(*id.owner, event.type);
  if (fate.becomes) {
    event.type = *fate.becomes;
    event.status = StatusOfInjected(event.type);
    // In place of a request, it is an event of the listener.
    if (event.listener != 0 && event.type != RDMA_CM_EVENT_CONNECT_REQUEST) {
      event.id = std::exchange(event.listener, 0);
    }
  }
  for (int copy = 0; copy < fate.copies; ++copy) {
    if (fate.delay == 0) {
      Enqueue(event);
    } else {
      world_.At(world_.now() + absl::Nanoseconds(fate.delay),
                [this, event] { Enqueue(event); });
    }
  }
}

void CmService::Enqueue(const CmEvent& event) {
  const Id* id = Find(event.id);
  const auto channel = channels_.find(id == nullptr ? 0 : id->channel);
  if (channel == channels_.end()) return;
  channel->second.events.push_back(event);
  channel->second.readiness.Raise();
  ++deliveries_;
}

std::deque<CmEvent> CmService::TakeEvents(
    uint64_t channel, const std::function<bool(const CmEvent&)>& is) {
  const auto found = channels_.find(channel);
  if (found == channels_.end()) return {};
  std::deque<CmEvent>& events = found->second.events;
  std::deque<CmEvent> taken;
  std::copy_if(events.begin(), events.end(), std::back_inserter(taken), is);
  std::erase_if(events, is);
  if (events.empty()) found->second.readiness.Lower();
  return taken;
}

int CmService::GetEvent(const Session& session, CmMessage& message) {
  const auto found = channels_.find(message.channel);
  if (found == channels_.end()) return EBADF;
  Channel& channel = found->second;
  if (channel.events.empty()) return EAGAIN;
  message.event = channel.events.front();
  channel.events.pop_front();
  if (channel.events.empty()) channel.readiness.Lower();
  message.id = message.event.id;
  if (Id* id = Find(message.id); id != nullptr && id->listener != 0) {
    id->listener = 0;
    id->owner = &session;
  }
  return 0;
}

}  // namespace faultline::sim::remote
