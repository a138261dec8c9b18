#include "verbs_sim/abi/rdmacm/devices.h"

#include <cassert>
#include <cerrno>
#include <cstring>

namespace faultline::abi::rdmacm {

std::vector<CmaDevice*> CmaDevices::Open(const char* wanted) {
  std::vector<CmaDevice*> found;
  ibv_device** list = link_.verbs().GetDeviceList(nullptr);
  if (list == nullptr) return found;
  for (ibv_device** next = list; *next != nullptr; ++next) {
    if (wanted != nullptr && std::strcmp(wanted, (*next)->name) != 0) continue;
    CmaDevice& device = known_[*next];
    if (device.context != nullptr || OpenOne(*next, device)) {
      found.push_back(&device);
    }
  }
  link_.verbs().FreeDeviceList(list);
  return found;
}

bool CmaDevices::OpenOne(ibv_device* which, CmaDevice& device) {
  ibv_context* context = link_.verbs().OpenDevice(which);
  if (context == nullptr) return false;
  link_.Adopt(*context);
  ibv_device_attr limits = {};
  if (ibv_query_device(context, &limits) != 0) {
    NoteDestroy(link_, Verb::kCloseDevice, context, ibv_close_device(context));
    return false;
  }
  link_.SuppressLeak(context, true);
  device.context = context;
  device.max_responder_resources = static_cast<uint8_t>(limits.max_qp_rd_atom);
  device.max_initiator_depth = static_cast<uint8_t>(limits.max_qp_init_rd_atom);
  return true;
}

std::vector<ibv_context*> CmaDevices::Contexts() {
  const std::lock_guard lock(mutex_);
  std::vector<ibv_context*> contexts;
  for (const CmaDevice* device : Open(nullptr))
    contexts.push_back(device->context);
  return contexts;
}

int CmaDevices::Join(const char* name, CmaDevice*& device) {
  const std::lock_guard lock(mutex_);
  const std::vector<CmaDevice*> found = Open(name);
  if (found.empty()) return ENODEV;
  CmaDevice& named = *found.front();
  if (named.ids == 0) {
    named.pd = ibv_alloc_pd(named.context);
    if (named.pd == nullptr) return ENOMEM;
    // While an id holds it, the leak to report is the id.
    link_.SuppressLeak(named.pd, true);
  }
  ++named.ids;
  device = &named;
  return 0;
}

void CmaDevices::Leave(CmaDevice& device) {
  const std::lock_guard lock(mutex_);
  assert(device.ids > 0);
  if (--device.ids > 0) return;
  link_.SuppressLeak(device.pd, false);
  NoteDestroy(link_, Verb::kDeallocPd, device.pd, ibv_dealloc_pd(device.pd));
}

void NoteDestroy(CmLink& link, Verb verb, const void* handle, int result) {
  if (result != 0 && link.faults() != nullptr && link.faults()->HasHit(verb)) {
    link.SuppressLeak(handle, true);
  }
}

}  // namespace faultline::abi::rdmacm
