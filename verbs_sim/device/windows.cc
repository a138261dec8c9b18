#include "verbs_sim/device/windows.h"

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>

#include "verbs_sim/device/qp.h"

namespace faultline::sim::nic {
namespace {

template <typename T>
T* IfAlive(const std::weak_ptr<Object>& reference) {
  Object* object = reference.lock().get();
  return object != nullptr && object->alive() ? static_cast<T*>(object)
                                              : nullptr;
}

// Null if the bind is allowed.
const char* ObjectionToBind(const Qp& qp, const Window* window,
                            const Region* region,
                            const ibv_mw_bind_info& bind) {
  if (window == nullptr) return "the window was deallocated";
  if (window->pd != qp.pd) return "the window belongs to another PD";
  const bool zero_based = (bind.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0;
  if (window->type == IBV_MW_TYPE_1) {
    if (zero_based) return "a type 1 window cannot be zero-based";
    if (bind.length == 0) return nullptr;
  } else if (window->region != nullptr) {
    return "a type 2 window must be invalidated before it is bound again";
  }
  if (bind.length == 0) return "a type 2 window cannot be empty";
  if (region == nullptr) return "the region was deregistered";
  if (region->pd != qp.pd) return "the region belongs to another PD";
  if ((region->access & IBV_ACCESS_MW_BIND) == 0) {
    return "the region lacks IBV_ACCESS_MW_BIND";
  }
  if ((region->access & IBV_ACCESS_ZERO_BASED) != 0) {
    return "the region is zero-based";
  }
  if ((bind.mw_access_flags &
       (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0 &&
      (region->access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return "a writable window needs a region with IBV_ACCESS_LOCAL_WRITE";
  }
  if (!region->Covers(bind.addr, bind.length)) {
    return "the window does not lie within the region";
  }
  return nullptr;
}

void Bind(Qp& qp, SendRequest& request) {
  const ibv_mw_bind_info& bind = request.extras().bind;
  auto* window = IfAlive<Window>(request.extras().window);
  auto* region = IfAlive<Region>(request.extras().region);
  if (const char* objection = ObjectionToBind(qp, window, region, bind)) {
    return MarkFailed(request, IBV_WC_MW_BIND_ERR, objection);
  }
  window->Unbind();
  window->rkey = (window->rkey & ~0xffU) | (request.key & 0xff);
  if (bind.length == 0) return;
  window->Hold(*region);
  window->region = region;
  window->qp_ordinal = qp.ordinal;
  window->access = bind.mw_access_flags;
  window->iova = (window->access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : bind.addr;
  window->base = region->base + (bind.addr - region->iova);
  window->length = bind.length;
}

}  // namespace

void ExecuteLocally(Qp& qp, SendRequest& request) {
  if (request.opcode == IBV_WR_BIND_MW) {
    Bind(qp, request);
  } else if (!Invalidate(qp, request.immediate)) {
    MarkFailed(request, IBV_WC_MW_BIND_ERR,
               "its key is not that of a type 2 window in this PD");
  }
}

bool Invalidate(Qp& qp, uint32_t rkey) {
  Keyed* owner = qp.device.keys.Find(rkey);
  if (owner == nullptr || owner->kind != ObjectKind::kMw ||
      owner->rkey != rkey || owner->pd != qp.pd) {
    return false;
  }
  auto& window = static_cast<Window&>(*owner);
  if (window.type != IBV_MW_TYPE_2) return false;
  window.Unbind();
  return true;
}

}  // namespace faultline::sim::nic
