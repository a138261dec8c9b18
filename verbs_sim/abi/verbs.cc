// The exported functions of libibverbs that are verbs of the table.
#include <infiniband/verbs.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "verbs_sim/abi/operations.h"
#include "verbs_sim/abi/table.h"

// verbs.h hides these exported functions behind macros.
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

using ::faultline::abi::TableFor;

extern "C" {

int ibv_fork_init() { return TableFor(nullptr).ForkInit(); }

ibv_device** ibv_get_device_list(int* num_devices) {
  // As libibverbs does even when it fails; perftest looks only at the count.
  if (num_devices != nullptr) *num_devices = 0;
  return TableFor(nullptr).GetDeviceList(num_devices);
}

ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* const context = TableFor(device).OpenDevice(device);
  if (context != nullptr) faultline::abi::AdoptContext(*context);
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
  return TableFor(context).QueryGidEx(context, port, index, entry, flags);
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries,
                             size_t max_entries, uint32_t flags,
                             size_t entry_size) {
  if (entry_size < sizeof(*entries)) return -EINVAL;
  const ssize_t count =
      TableFor(context).QueryGidTable(context, entries, max_entries, flags);
  for (ssize_t i = count - 1; i >= 0; --i) {
    char* const theirs = reinterpret_cast<char*>(entries) + i * entry_size;
    std::memmove(theirs, &entries[i], sizeof(*entries));
    std::memset(theirs + sizeof(*entries), 0, entry_size - sizeof(*entries));
  }
  return count;
}

void ibv_ack_async_event(ibv_async_event* event) {
  // Of a port's event, this is no handle at all, which TableFor allows.
  TableFor(event == nullptr ? nullptr : event->element.qp).AckAsyncEvent(event);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  ibv_qp* const qp = TableFor(pd).CreateQp(pd, attr);
  if (qp != nullptr) faultline::abi::AdoptPlainQp(qp);
  return qp;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return faultline::abi::ExtendedQp(qp);
}

const char* ibv_get_device_name(ibv_device* device) {
  return TableFor(device).GetDeviceName(device);
}

__be64 ibv_get_device_guid(ibv_device* device) {
  return TableFor(device).GetDeviceGuid(device);
}

void ibv_free_device_list(ibv_device** list) {
  TableFor(list).FreeDeviceList(list);
}

int ibv_close_device(ibv_context* context) {
  return TableFor(context).CloseDevice(context);
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attr) {
  return TableFor(context).QueryDevice(context, attr);
}

int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  return TableFor(context).QueryGid(context, port, index, gid);
}

int ibv_query_pkey(ibv_context* context, uint8_t port, int index,
                   __be16* pkey) {
  return TableFor(context).QueryPkey(context, port, index, pkey);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return TableFor(context).GetAsyncEvent(context, event);
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return TableFor(context).AllocPd(context);
}

int ibv_dealloc_pd(ibv_pd* pd) { return TableFor(pd).DeallocPd(pd); }

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return TableFor(pd).RegMr(pd, addr, length, access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length,
                          uint64_t iova, int fd, int access) {
  return TableFor(pd).RegDmabufMr(pd, offset, length, iova, fd, access);
}

int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length,
                 int access) {
  return TableFor(mr).ReregMr(mr, flags, pd, addr, length, access);
}

int ibv_dereg_mr(ibv_mr* mr) { return TableFor(mr).DeregMr(mr); }

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return TableFor(context).CreateCompChannel(context);
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return TableFor(channel).DestroyCompChannel(channel);
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                      ibv_comp_channel* channel, int comp_vector) {
  return TableFor(context).CreateCq(context, cqe, cq_context, channel,
                                    comp_vector);
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  return TableFor(cq).ResizeCq(cq, cqe);
}

int ibv_destroy_cq(ibv_cq* cq) { return TableFor(cq).DestroyCq(cq); }

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq,
                     void** cq_context) {
  return TableFor(channel).GetCqEvent(channel, cq, cq_context);
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned int count) {
  TableFor(cq).AckCqEvents(cq, count);
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attr) {
  return TableFor(pd).CreateSrq(pd, attr);
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask) {
  return TableFor(srq).ModifySrq(srq, attr, mask);
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attr) {
  return TableFor(srq).QuerySrq(srq, attr);
}

int ibv_destroy_srq(ibv_srq* srq) { return TableFor(srq).DestroySrq(srq); }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  return TableFor(qp).ModifyQp(qp, attr, mask);
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask,
                 ibv_qp_init_attr* init_attr) {
  return TableFor(qp).QueryQp(qp, attr, mask, init_attr);
}

int ibv_destroy_qp(ibv_qp* qp) { return TableFor(qp).DestroyQp(qp); }

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return TableFor(pd).CreateAh(pd, attr);
}

int ibv_destroy_ah(ibv_ah* ah) { return TableFor(ah).DestroyAh(ah); }

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  return TableFor(qp).AttachMcast(qp, gid, lid);
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  return TableFor(qp).DetachMcast(qp, gid, lid);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                         unsigned int access) {
  return TableFor(pd).RegMrIova2(pd, addr, length, iova, access);
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                        int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

}  // extern "C"
