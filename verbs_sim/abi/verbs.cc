// How C code reaches each verb of the table: by an exported function, or by a
// pointer in its context. `faultline run --hardware` exports these and no
// others.
#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "transport/verbs/verb_list.h"
#include "verbs_sim/abi/operations.h"
#include "verbs_sim/abi/reply_address.h"
#include "verbs_sim/abi/table.h"

// verbs.h hides these exported functions behind macros.
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace faultline::abi {
namespace {

const void* HandleAmong() { return nullptr; }
const void* HandleAmong(const void* first, auto... /*rest*/) { return first; }
const void* HandleAmong(int* /*num_devices*/) { return nullptr; }
// Of a port's event, this is no handle at all, which TableFor allows.
const void* HandleAmong(ibv_async_event* event) {
  return event == nullptr ? nullptr : event->element.qp;
}

// A function for each verb, which calls it on the table of its first argument.
// The compiler names one that nothing below uses: C code cannot reach that
// verb.
#pragma GCC diagnostic error "-Wunused-function"
#define FAULTLINE_ENTRY(Method, name, family, convention, Result, params, \
                        args)                                             \
  Result Method params { return TableFor(HandleAmong args).Method args; }
FAULTLINE_VERB_LIST(FAULTLINE_ENTRY)
#undef FAULTLINE_ENTRY

// These two are reached through the pointers of an ibv_cq_ex or an ibv_qp_ex.
[[maybe_unused]] constexpr std::tuple kInOperations = {&StartPoll, &WrComplete};

// The caller's struct may be from an older or a newer verbs.h than ours.
template <typename Attributes>
void CopyOut(const Attributes& ours, void* theirs, size_t size) {
  std::memset(theirs, 0, size);
  std::memcpy(theirs, &ours, std::min(size, sizeof(ours)));
}

int QueryPortSized(ibv_context* context, uint8_t port, ibv_port_attr* attr,
                   size_t size) {
  ibv_port_attr ours = {};
  const int error = QueryPort(context, port, attr == nullptr ? nullptr : &ours);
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
  const int error =
      QueryDeviceEx(context, input, attr == nullptr ? nullptr : &ours);
  if (error == 0 && attr != nullptr) CopyOut(ours, attr, size);
  return error;
}

ibv_cq_ex* CreateExtendedCq(ibv_context* context, ibv_cq_init_attr_ex* attr) {
  ibv_cq_ex* const cq = CreateCqEx(context, attr);
  if (cq != nullptr) AdoptCq(*cq);
  return cq;
}

ibv_qp* CreateExtendedQp(ibv_context* context, ibv_qp_init_attr_ex* attr) {
  ibv_qp* const qp = CreateQpEx(context, attr);
  if (qp == nullptr) return nullptr;
  if ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
    AdoptQp(*reinterpret_cast<ibv_qp_ex*>(qp), attr->send_ops_flags);
  } else {
    AdoptPlainQp(qp);
  }
  return qp;
}

const ibv_context* ContextOf(const ibv_context* context) { return context; }
const ibv_context* ContextOf(const auto* object) { return object->context; }

template <typename Function>
Function FieldOf(const verbs_context& context,
                 Function verbs_context::* field) {
  return context.*field;
}
template <typename Function>
Function FieldOf(const verbs_context& context,
                 Function ibv_context_ops::* field) {
  return context.context.ops.*field;
}

// What a pointer in a context leads to: `kOurs`, or from inside a real provider
// the function that was there before.
template <auto kField, auto kOurs, typename Result, typename Object,
          typename... Rest>
Result Dispatch(Object* object, Rest... rest) {
  if (provider_context == nullptr) return kOurs(object, rest...);
  const auto theirs = FieldOf(provider_context(ContextOf(object)), kField);
  if (theirs != nullptr) return theirs(object, rest...);
  errno = EOPNOTSUPP;
  if constexpr (std::is_pointer_v<Result>) {
    return nullptr;
  } else {
    return EOPNOTSUPP;
  }
}

template <auto kField, auto kOurs, typename Pointers>
void Aim(Pointers& pointers) {
  pointers.*kField = &Dispatch<kField, kOurs>;
}

}  // namespace

void AdoptContext(ibv_context& context) {
  using Ops = ibv_context_ops;
  Aim<&Ops::_compat_query_device, &QueryDevice>(context.ops);
  Aim<&Ops::_compat_query_port, &QueryPortCompat>(context.ops);
  Aim<&Ops::alloc_mw, &AllocMw>(context.ops);
  Aim<&Ops::bind_mw, &BindMw>(context.ops);
  Aim<&Ops::dealloc_mw, &DeallocMw>(context.ops);
  Aim<&Ops::poll_cq, &PollCq>(context.ops);
  Aim<&Ops::req_notify_cq, &ReqNotifyCq>(context.ops);
  Aim<&Ops::post_srq_recv, &PostSrqRecv>(context.ops);
  Aim<&Ops::post_send, &PostSend>(context.ops);
  Aim<&Ops::post_recv, &PostRecv>(context.ops);

  verbs_context* const extended = verbs_get_ctx(&context);
  if (extended == nullptr) return;
  Aim<&verbs_context::query_port, &QueryPortSized>(*extended);
  Aim<&verbs_context::query_device_ex, &QueryDeviceSized>(*extended);
  Aim<&verbs_context::query_rt_values, &QueryRtValuesEx>(*extended);
  Aim<&verbs_context::create_cq_ex, &CreateExtendedCq>(*extended);
  Aim<&verbs_context::create_qp_ex, &CreateExtendedQp>(*extended);
  Aim<&verbs_context::create_srq_ex, &CreateSrqEx>(*extended);
}

extern "C" {

int ibv_fork_init() { return ForkInit(); }

ibv_device** ibv_get_device_list(int* num_devices) {
  // As libibverbs does even when it fails; perftest looks only at the count.
  if (num_devices != nullptr) *num_devices = 0;
  return GetDeviceList(num_devices);
}

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* const context = OpenDevice(device);
  if (context != nullptr) AdoptContext(*context);
  return context;
}

int ibv_query_port(ibv_context* context, uint8_t port,
                   _compat_ibv_port_attr* attr) {
  return context->ops._compat_query_port(context, port, attr);
}

// A caller built with a newer verbs.h has larger entries than ours.
int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index,
                      ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  if (entry_size < sizeof(*entry)) return EINVAL;
  return QueryGidEx(context, port, index, entry, flags);
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries,
                             size_t max_entries, uint32_t flags,
                             size_t entry_size) {
  if (entry_size < sizeof(*entries)) return -EINVAL;
  const ssize_t count = QueryGidTable(context, entries, max_entries, flags);
  for (ssize_t i = count - 1; i >= 0; --i) {
    char* const theirs = reinterpret_cast<char*>(entries) + i * entry_size;
    std::memmove(theirs, &entries[i], sizeof(*entries));
    std::memset(theirs + sizeof(*entries), 0, entry_size - sizeof(*entries));
  }
  return count;
}

void ibv_ack_async_event(ibv_async_event* event) { AckAsyncEvent(event); }

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  ibv_qp* const qp = CreateQp(pd, attr);
  if (qp != nullptr) AdoptPlainQp(qp);
  return qp;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return ExtendedQp(qp); }

const char* ibv_get_device_name(ibv_device* device) {
  return GetDeviceName(device);
}

__be64 ibv_get_device_guid(ibv_device* device) { return GetDeviceGuid(device); }

void ibv_free_device_list(ibv_device** list) { FreeDeviceList(list); }

int ibv_close_device(ibv_context* context) { return CloseDevice(context); }

int ibv_query_device(ibv_context* context, ibv_device_attr* attr) {
  return QueryDevice(context, attr);
}

int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  return QueryGid(context, port, index, gid);
}

int ibv_query_pkey(ibv_context* context, uint8_t port, int index,
                   __be16* pkey) {
  return QueryPkey(context, port, index, pkey);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return GetAsyncEvent(context, event);
}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return AllocPd(context); }

int ibv_dealloc_pd(ibv_pd* pd) { return DeallocPd(pd); }

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return RegMr(pd, addr, length, access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length,
                          uint64_t iova, int fd, int access) {
  return RegDmabufMr(pd, offset, length, iova, fd, access);
}

int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length,
                 int access) {
  return ReregMr(mr, flags, pd, addr, length, access);
}

int ibv_dereg_mr(ibv_mr* mr) { return DeregMr(mr); }

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return CreateCompChannel(context);
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return DestroyCompChannel(channel);
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                      ibv_comp_channel* channel, int comp_vector) {
  return CreateCq(context, cqe, cq_context, channel, comp_vector);
}

int ibv_resize_cq(ibv_cq* cq, int cqe) { return ResizeCq(cq, cqe); }

int ibv_destroy_cq(ibv_cq* cq) { return DestroyCq(cq); }

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq,
                     void** cq_context) {
  return GetCqEvent(channel, cq, cq_context);
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned int count) {
  AckCqEvents(cq, count);
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attr) {
  return CreateSrq(pd, attr);
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask) {
  return ModifySrq(srq, attr, mask);
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attr) {
  return QuerySrq(srq, attr);
}

int ibv_destroy_srq(ibv_srq* srq) { return DestroySrq(srq); }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  return ModifyQp(qp, attr, mask);
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask,
                 ibv_qp_init_attr* init_attr) {
  return QueryQp(qp, attr, mask, init_attr);
}

int ibv_destroy_qp(ibv_qp* qp) { return DestroyQp(qp); }

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return CreateAh(pd, attr);
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh,
                              uint8_t port) {
  ibv_ah_attr attr;
  if (InitAhFromWc(pd->context, port, wc, grh, &attr) != 0) return nullptr;
  return CreateAh(pd, &attr);
}

int ibv_destroy_ah(ibv_ah* ah) { return DestroyAh(ah); }

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  return AttachMcast(qp, gid, lid);
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  return DetachMcast(qp, gid, lid);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                         unsigned int access) {
  return RegMrIova2(pd, addr, length, iova, access);
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                        int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

}  // extern "C"
}  // namespace faultline::abi
