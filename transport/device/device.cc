#include "transport/device/device.h"

#include <utility>

#include "transport/device/reaper.h"

namespace faultline::internal {

template <typename Object>
SharedHandle<Object> Device::AdoptChild(Verb destroy, Object* object,
                                        std::shared_ptr<Resource> parent) {
  std::shared_ptr<Resource> resource = reaper_.Own(destroy, object, fate_);
  resource->Hold(std::move(parent));
  return SharedHandle<Object>(std::move(resource));
}

Device::Device(Reaper& reaper, int index, DeviceFacts facts,
               ibv_context* context, ibv_pd* pd)
    : reaper_(reaper),
      index_(index),
      facts_(std::move(facts)),
      fate_(std::make_shared<DeviceFate>(
          DeviceFate{.name = facts_.name, .device = context->device})),
      context_(reaper.Own(Verb::kCloseDevice, context, fate_)) {
  if (pd != nullptr) {
    pd_ = AdoptChild(Verb::kDeallocPd, pd, context_.resource());
  }
}

SharedHandle<ibv_comp_channel> Device::Adopt(ibv_comp_channel* channel) {
  return AdoptChild(Verb::kDestroyCompChannel, channel, context_.resource());
}

SharedHandle<ibv_cq> Device::Adopt(
    ibv_cq* cq, const SharedHandle<ibv_comp_channel>& channel) {
  return AdoptChild(Verb::kDestroyCq, cq,
                    channel ? channel.resource() : context_.resource());
}

SharedHandle<ibv_srq> Device::Adopt(ibv_srq* srq) {
  return AdoptChild(Verb::kDestroySrq, srq, pd_.resource());
}

SharedHandle<ibv_mr> Device::Adopt(ibv_mr* region,
                                   std::shared_ptr<const void> memory) {
  SharedHandle<ibv_mr> shared =
      AdoptChild(Verb::kDeregMr, region, pd_.resource());
  shared.resource()->Hold(std::move(memory));
  return shared;
}

SharedHandle<ibv_qp> Device::Adopt(ibv_qp* qp) {
  return AdoptChild(Verb::kDestroyQp, qp, pd_.resource());
}

}  // namespace faultline::internal
