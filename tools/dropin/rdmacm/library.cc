// The way to the runner, and the devices that ids share.
#include "tools/dropin/rdmacm/library.h"

#include <arpa/inet.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

namespace faultline::dropin::rdmacm {
namespace {

constexpr uint16_t kDefaultPkey = 0xffff;
constexpr uint8_t kExactly = 2;  // A path record's selector.

struct Devices {
  static Devices& Get() {
    static auto* const devices = new Devices;
    return *devices;
  }

  // Opens the devices that `wanted` names, or all, if they are not yet open.
  int Open(const char* wanted, std::vector<Device*>& found) {
    ibv_device** list = ibv_get_device_list(nullptr);
    if (list == nullptr) return ENODEV;
    for (ibv_device** next = list; *next != nullptr; ++next) {
      if (wanted != nullptr && std::strcmp(wanted, (*next)->name) != 0)
        continue;
      Device& device = known[*next];
      if (device.context != nullptr || OpenOne(*next, device)) {
        found.push_back(&device);
      }
    }
    ibv_free_device_list(list);
    return found.empty() ? ENODEV : 0;
  }

  static bool OpenOne(ibv_device* which, Device& device) {
    ibv_context* context = ibv_open_device(which);
    if (context == nullptr) return false;
    ibv_device_attr limits = {};
    if (ibv_query_device(context, &limits) != 0) {
      ibv_close_device(context);
      return false;
    }
    Link()->KeepOpen(context);
    device.context = context;
    device.max_responder_resources =
        static_cast<uint8_t>(limits.max_qp_rd_atom);
    device.max_initiator_depth =
        static_cast<uint8_t>(limits.max_qp_init_rd_atom);
    return true;
  }

  std::mutex mutex;
  std::map<ibv_device*, Device> known;
};

int JoinDevice(Id& id, const char* name) {
  Devices& devices = Devices::Get();
  const std::lock_guard lock(devices.mutex);
  std::vector<Device*> found;
  if (const int error = devices.Open(name, found); error != 0) return error;
  Device& device = *found.front();
  if (device.ids == 0) {
    device.pd = ibv_alloc_pd(device.context);
    if (device.pd == nullptr) return ENOMEM;
  }
  ++device.ids;
  id.device = &device;
  id.verbs = device.context;
  id.pd = device.pd;
  return 0;
}

}  // namespace

CmLink* Link() {
  static auto* const find = reinterpret_cast<CmLinkFunction*>(
      dlsym(dlopen("libibverbs.so.1", RTLD_NOW), kCmLinkSymbol));
  CmLink* link = nullptr;
  find(nullptr, &link);
  return link;
}

int MinusOneIf(int error) {
  if (error == 0) return 0;
  errno = error;
  return -1;
}

int VerbError(int result) { return result == -1 ? errno : std::abs(result); }

int PublicCall(CmCall call, absl::FunctionRef<int()> body) {
  CmLink* link = Link();
  if (link == nullptr) return MinusOneIf(ENODEV);
  int error = link->Enter(call);
  if (error == CmLink::kIgnore) return 0;
  if (error == 0) {
    error = body();
    link->Leave(call, error);
  }
  return MinusOneIf(error);
}

int Ask(const Id& id, CmOp op, CmMessage& message) {
  message.id = id.handle;
  return Link()->Ask(op, message, nullptr);
}

int Ask(const Id& id, CmOp op) {
  CmMessage message;
  return Ask(id, op, message);
}

int AskAndUpdate(Id& id, CmOp op, CmMessage& message) {
  const int error = Ask(id, op, message);
  return error != 0 ? error : Update(id, message.route);
}

int Update(Id& id, const sim::remote::CmRoute& route) {
  rdma_addr& addresses = id.route.addr;
  addresses.src_sin6 = route.source.ip.v6;
  addresses.dst_sin6 = route.destination.ip.v6;
  if (route.port == 0) return 0;
  addresses.addr.ibaddr = {route.source_gid, route.destination_gid,
                           kDefaultPkey};
  id.port_num = route.port;
  if (route.has_path) {
    id.path = {
        .dgid = route.destination_gid,
        .sgid = route.source_gid,
        .dlid = htons(route.destination_lid),
        .slid = htons(route.source_lid),
        .hop_limit = static_cast<uint8_t>(route.source_lid == 0 ? 64 : 0),
        .reversible = 1,
        .numb_path = 1,
        .pkey = kDefaultPkey,
        .mtu_selector = kExactly,
        .mtu = static_cast<uint8_t>(route.mtu),
        .rate_selector = kExactly,
        .rate = IBV_RATE_100_GBPS,
        .packet_life_time_selector = kExactly,
        .packet_life_time = 16};
    id.route.path_rec = &id.path;
    id.route.num_paths = 1;
  }
  return id.device != nullptr ? 0 : JoinDevice(id, route.device.data());
}

void LeaveDevice(Id& id) {
  if (id.device == nullptr) return;
  const std::lock_guard lock(Devices::Get().mutex);
  if (--id.device->ids == 0) ibv_dealloc_pd(id.device->pd);
  id.device = nullptr;
}

extern "C" {

ibv_context** rdma_get_devices(int* num_devices) {
  std::vector<Device*> found;
  const int result = PublicCall(CmCall::kGetDevices, [&found] {
    const std::lock_guard lock(Devices::Get().mutex);
    return Devices::Get().Open(nullptr, found);
  });
  if (num_devices != nullptr) *num_devices = static_cast<int>(found.size());
  if (result != 0) return nullptr;
  auto* list = new ibv_context*[found.size() + 1]();
  std::transform(found.begin(), found.end(), list,
                 [](const Device* device) { return device->context; });
  return list;
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

}  // extern "C"
}  // namespace faultline::dropin::rdmacm
