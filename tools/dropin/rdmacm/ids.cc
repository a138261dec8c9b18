// The lives of event channels and ids.
#include <sys/single_threaded.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <map>
#include <memory>

#include "tools/dropin/rdmacm/library.h"

namespace faultline::dropin::rdmacm {
namespace {

// Destroyed objects stay readable for a while, so that a later use reaches the
// runner and is reported.
constexpr size_t kDestroyedKept = 1024;

struct Registry {
  static Registry& Get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  template <typename T>
  void Bury(T* object) {
    destroyed.emplace_back(object);
    if (destroyed.size() > kDestroyedKept) destroyed.pop_front();
  }

  std::mutex mutex;
  std::map<uint64_t, Id*> ids;
  std::deque<std::shared_ptr<void>> destroyed;
};

uint64_t HandleOf(rdma_event_channel* channel) {
  return static_cast<Channel*>(channel)->handle;
}

// With other threads, only the hang detector can tell that none will come.
void AwaitAcknowledgements(Id& id) {
  std::unique_lock lock(id.mutex);
  const int taken = id.events_taken;
  if (id.events_acknowledged < taken && __libc_single_threaded != 0) {
    CmMessage message = {
        .number = taken,
        .value = static_cast<uint64_t>(id.events_acknowledged)};
    Ask(id, CmOp::kAwaitAcks, message);
  }
  id.acknowledged.wait(lock, [&] { return id.events_acknowledged >= taken; });
}

}  // namespace

int OpenChannel(rdma_event_channel*& channel) {
  CmMessage message;
  int fd = -1;
  const int error = Link()->Ask(CmOp::kCreateChannel, message, &fd);
  if (error != 0) return error;
  channel = new Channel{{fd}, message.channel};
  if (fd >= 0) return 0;
  CloseChannel(std::exchange(channel, nullptr));
  return EMFILE;
}

void CloseChannel(rdma_event_channel* channel) {
  CmMessage message = {.channel = HandleOf(channel)};
  if (Link()->Ask(CmOp::kDestroyChannel, message, nullptr) != 0) return;
  close(channel->fd);
  const std::lock_guard lock(Registry::Get().mutex);
  Registry::Get().Bury(static_cast<Channel*>(channel));
}

Id& AdoptId(uint64_t handle) {
  auto* id = new Id();
  id->handle = handle;
  const std::lock_guard lock(Registry::Get().mutex);
  Registry::Get().ids[handle] = id;
  return *id;
}

Id* TakeEventOf(uint64_t handle) {
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.ids.find(handle);
  if (found == registry.ids.end()) return nullptr;
  const std::lock_guard id_lock(found->second->mutex);
  ++found->second->events_taken;
  return found->second;
}

int CreateId(rdma_event_channel* channel, void* context, rdma_port_space space,
             ibv_qp_type type, rdma_cm_id** made) {
  const bool synchronous = channel == nullptr;
  if (synchronous) {
    if (const int error = OpenChannel(channel); error != 0) return error;
  }
  CmMessage message = {
      .channel = HandleOf(channel), .number = space, .value = type};
  if (const int error = Link()->Ask(CmOp::kCreateId, message, nullptr)) {
    if (synchronous) CloseChannel(channel);
    return error;
  }
  Id& id = AdoptId(message.id);
  id.channel = channel;
  id.context = context;
  id.ps = space;
  id.qp_type = type;
  id.synchronous = synchronous;
  *made = &id;
  return 0;
}

int DestroyId(Id& id) {
  Registry& registry = Registry::Get();
  {
    const std::lock_guard lock(registry.mutex);
    registry.ids.erase(id.handle);
  }
  AcknowledgeHeld(id);
  if (__libc_single_threaded != 0) AwaitAcknowledgements(id);
  if (const int error = Ask(id, CmOp::kDestroyId); error != 0) return error;
  AwaitAcknowledgements(id);
  LeaveDevice(id);
  if (id.synchronous) CloseChannel(id.channel);
  const std::lock_guard lock(registry.mutex);
  registry.Bury(&id);
  return 0;
}

int MigrateId(Id& id, rdma_event_channel* channel) {
  const bool synchronous = channel == nullptr;
  if (synchronous) {
    if (id.synchronous) return EINVAL;
    if (const int error = OpenChannel(channel); error != 0) return error;
  }
  CmMessage message = {.channel = HandleOf(channel)};
  if (const int error = Ask(id, CmOp::kMigrateId, message); error != 0) {
    if (synchronous) CloseChannel(channel);
    return error;
  }
  if (id.synchronous) {
    AcknowledgeHeld(id);
    CloseChannel(id.channel);
  }
  id.synchronous = synchronous;
  id.channel = channel;
  AwaitAcknowledgements(id);
  return 0;
}

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
  rdma_event_channel* channel = nullptr;
  PublicCall(CmCall::kCreateEventChannel, [&] { return OpenChannel(channel); });
  return channel;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  CloseChannel(channel);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  const bool datagram = ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB;
  return PublicCall(CmCall::kCreateId, [&] {
    return CreateId(channel, context, ps, datagram ? IBV_QPT_UD : IBV_QPT_RC,
                    id);
  });
}

int rdma_destroy_id(rdma_cm_id* id) {
  return PublicCall(CmCall::kDestroyId, [&] { return DestroyId(Id::Of(id)); });
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return PublicCall(CmCall::kMigrateId,
                    [&] { return MigrateId(Id::Of(id), channel); });
}

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval,
                    size_t optlen) {
  return PublicCall(CmCall::kSetOption, [&] {
    if (level != RDMA_OPTION_ID) return ENOSYS;
    const bool is_byte =
        optname == RDMA_OPTION_ID_TOS || optname == RDMA_OPTION_ID_ACK_TIMEOUT;
    if (optval == nullptr || optlen != (is_byte ? 1 : sizeof(int))) {
      return EINVAL;
    }
    CmMessage message = {.number = optname};
    message.value = is_byte ? *static_cast<uint8_t*>(optval)
                            : *static_cast<unsigned int*>(optval);
    return Ask(Id::Of(id), CmOp::kSetOption, message);
  });
}

__be16 rdma_get_src_port(rdma_cm_id* id) {
  return id->route.addr.src_sin.sin_port;
}

__be16 rdma_get_dst_port(rdma_cm_id* id) {
  return id->route.addr.dst_sin.sin_port;
}

// No simulated device has options for enhanced connection establishment.
int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
  const bool valid = id != nullptr && id->qp == nullptr && ece != nullptr &&
                     ece->vendor_id != 0 && ece->comp_mask == 0;
  return MinusOneIf(valid ? 0 : EINVAL);
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
  if (id == nullptr || id->qp != nullptr || ece == nullptr) {
    return MinusOneIf(EINVAL);
  }
  *ece = {};
  return 0;
}

}  // extern "C"
}  // namespace faultline::dropin::rdmacm
