#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>

#include "verbs_sim/abi/operations.h"
#include "verbs_sim/abi/table.h"

namespace faultline::abi {
namespace {

// The C function for a verb whose first argument is its handle.
template <auto kMethod>
struct Thunk;
template <typename Result, typename Object, typename... Args,
          Result (Verbs::*kMethod)(Object*, Args...)>
struct Thunk<kMethod> {
  static Result Call(Object* object, Args... args) {
    return (TableFor(object).*kMethod)(object, args...);
  }
};

// The caller's struct may be from an older or a newer verbs.h than ours.
template <typename Attributes>
void CopyOut(const Attributes& ours, void* theirs, size_t size) {
  std::memset(theirs, 0, size);
  std::memcpy(theirs, &ours, std::min(size, sizeof(ours)));
}

int QueryPortSized(ibv_context* context, uint8_t port, ibv_port_attr* attr,
                   size_t size) {
  ibv_port_attr ours = {};
  const int error = TableFor(context).QueryPort(
      context, port, attr == nullptr ? nullptr : &ours);
  if (error == 0 && attr != nullptr) CopyOut(ours, attr, size);
  return error;
}

int QueryPortCompat(ibv_context* context, uint8_t port,
                    _compat_ibv_port_attr* attr) {
  return QueryPortSized(context, port, reinterpret_cast<ibv_port_attr*>(attr),
                        offsetof(ibv_port_attr, port_cap_flags2));
}

int QueryDeviceSized(ibv_context* context,
                     const ibv_query_device_ex_input* input,
                     ibv_device_attr_ex* attr, size_t size) {
  ibv_device_attr_ex ours = {};
  const int error = TableFor(context).QueryDeviceEx(
      context, input, attr == nullptr ? nullptr : &ours);
  if (error == 0 && attr != nullptr) CopyOut(ours, attr, size);
  return error;
}

ibv_cq_ex* CreateExtendedCq(ibv_context* context, ibv_cq_init_attr_ex* attr) {
  ibv_cq_ex* const cq = TableFor(context).CreateCqEx(context, attr);
  if (cq != nullptr) AdoptCq(*cq);
  return cq;
}

ibv_qp* CreateExtendedQp(ibv_context* context, ibv_qp_init_attr_ex* attr) {
  ibv_qp* const qp = TableFor(context).CreateQpEx(context, attr);
  if (qp == nullptr) return nullptr;
  if ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
    AdoptQp(*reinterpret_cast<ibv_qp_ex*>(qp));
  } else {
    AdoptPlainQp(qp);
  }
  return qp;
}

}  // namespace

void AdoptContext(ibv_context& context) {
  ibv_context_ops& ops = context.ops;
  ops._compat_query_device = &Thunk<&Verbs::QueryDevice>::Call;
  ops._compat_query_port = &QueryPortCompat;
  ops.alloc_mw = &Thunk<&Verbs::AllocMw>::Call;
  ops.bind_mw = &Thunk<&Verbs::BindMw>::Call;
  ops.dealloc_mw = &Thunk<&Verbs::DeallocMw>::Call;
  ops.poll_cq = &Thunk<&Verbs::PollCq>::Call;
  ops.req_notify_cq = &Thunk<&Verbs::ReqNotifyCq>::Call;
  ops.post_srq_recv = &Thunk<&Verbs::PostSrqRecv>::Call;
  ops.post_send = &Thunk<&Verbs::PostSend>::Call;
  ops.post_recv = &Thunk<&Verbs::PostRecv>::Call;

  verbs_context* const extended = verbs_get_ctx(&context);
  if (extended == nullptr) return;
  extended->query_port = &QueryPortSized;
  extended->query_device_ex = &QueryDeviceSized;
  extended->query_rt_values = &Thunk<&Verbs::QueryRtValuesEx>::Call;
  extended->create_cq_ex = &CreateExtendedCq;
  extended->create_qp_ex = &CreateExtendedQp;
  extended->create_srq_ex = &Thunk<&Verbs::CreateSrqEx>::Call;
}

}  // namespace faultline::abi
