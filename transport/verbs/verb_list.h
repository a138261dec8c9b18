// The one list of verbs. The table, its layers, the mock and the plan language
// are all generated from it.
//
// Columns: method, C name without "ibv_", family (the verb that a plan names
// it by), failure convention (see verb.h), return type, parameters, arguments.
//
// Two rows are flat forms of calls that libibverbs spreads over function
// pointers inside an object, where no layer could see them:
//   WrComplete  ibv_wr_start .. ibv_wr_complete: posts a whole chain or none of
//               it, on a QP made by CreateQpEx with send_ops_flags.
//   StartPoll   ibv_start_poll, the ibv_wc_read_* calls and ibv_end_poll: takes
//               one completion. Returns 0, ENOENT when empty, or an errno.
#ifndef FAULTLINE_TRANSPORT_VERBS_VERB_LIST_H_
#define FAULTLINE_TRANSPORT_VERBS_VERB_LIST_H_

// clang-format off
#define FAULTLINE_VERB_LIST(X) \
  X(ForkInit, fork_init, ForkInit, kErrno, int, (), ()) \
  X(GetDeviceList, get_device_list, GetDeviceList, kNull, ibv_device**, (int* num_devices), (num_devices)) \
  X(FreeDeviceList, free_device_list, FreeDeviceList, kNever, void, (ibv_device** list), (list)) \
  X(GetDeviceName, get_device_name, GetDeviceName, kNull, const char*, (ibv_device* device), (device)) \
  X(GetDeviceGuid, get_device_guid, GetDeviceGuid, kNever, __be64, (ibv_device* device), (device)) \
  X(OpenDevice, open_device, OpenDevice, kNull, ibv_context*, (ibv_device* device), (device)) \
  X(CloseDevice, close_device, CloseDevice, kMinusOne, int, (ibv_context* context), (context)) \
  X(QueryDevice, query_device, QueryDevice, kErrno, int, (ibv_context* context, ibv_device_attr* attr), (context, attr)) \
  X(QueryDeviceEx, query_device_ex, QueryDevice, kErrno, int, (ibv_context* context, const ibv_query_device_ex_input* input, ibv_device_attr_ex* attr), (context, input, attr)) \
  X(QueryRtValuesEx, query_rt_values_ex, QueryRtValuesEx, kErrno, int, (ibv_context* context, ibv_values_ex* values), (context, values)) \
  X(QueryPort, query_port, QueryPort, kErrno, int, (ibv_context* context, uint8_t port, ibv_port_attr* attr), (context, port, attr)) \
  X(QueryGid, query_gid, QueryGid, kMinusOne, int, (ibv_context* context, uint8_t port, int index, ibv_gid* gid), (context, port, index, gid)) \
  X(QueryGidEx, query_gid_ex, QueryGid, kErrno, int, (ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry, uint32_t flags), (context, port, index, entry, flags)) \
  X(QueryGidTable, query_gid_table, QueryGid, kNegative, ssize_t, (ibv_context* context, ibv_gid_entry* entries, size_t max_entries, uint32_t flags), (context, entries, max_entries, flags)) \
  X(QueryPkey, query_pkey, QueryPkey, kMinusOne, int, (ibv_context* context, uint8_t port, int index, __be16* pkey), (context, port, index, pkey)) \
  X(GetAsyncEvent, get_async_event, GetAsyncEvent, kMinusOne, int, (ibv_context* context, ibv_async_event* event), (context, event)) \
  X(AckAsyncEvent, ack_async_event, AckAsyncEvent, kNever, void, (ibv_async_event* event), (event)) \
  X(AllocPd, alloc_pd, AllocPd, kNull, ibv_pd*, (ibv_context* context), (context)) \
  X(DeallocPd, dealloc_pd, DeallocPd, kErrno, int, (ibv_pd* pd), (pd)) \
  X(RegMr, reg_mr, RegMr, kNull, ibv_mr*, (ibv_pd* pd, void* addr, size_t length, int access), (pd, addr, length, access)) \
  X(RegMrIova2, reg_mr_iova2, RegMr, kNull, ibv_mr*, (ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned int access), (pd, addr, length, iova, access)) \
  X(RegDmabufMr, reg_dmabuf_mr, RegMr, kNull, ibv_mr*, (ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access), (pd, offset, length, iova, fd, access)) \
  X(ReregMr, rereg_mr, ReregMr, kReregCode, int, (ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access), (mr, flags, pd, addr, length, access)) \
  X(DeregMr, dereg_mr, DeregMr, kErrno, int, (ibv_mr* mr), (mr)) \
  X(AllocMw, alloc_mw, AllocMw, kNull, ibv_mw*, (ibv_pd* pd, ibv_mw_type type), (pd, type)) \
  X(BindMw, bind_mw, BindMw, kErrno, int, (ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind), (qp, mw, bind)) \
  X(DeallocMw, dealloc_mw, DeallocMw, kErrno, int, (ibv_mw* mw), (mw)) \
  X(CreateCompChannel, create_comp_channel, CreateCompChannel, kNull, ibv_comp_channel*, (ibv_context* context), (context)) \
  X(DestroyCompChannel, destroy_comp_channel, DestroyCompChannel, kErrno, int, (ibv_comp_channel* channel), (channel)) \
  X(CreateCq, create_cq, CreateCq, kNull, ibv_cq*, (ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel, int comp_vector), (context, cqe, cq_context, channel, comp_vector)) \
  X(CreateCqEx, create_cq_ex, CreateCq, kNull, ibv_cq_ex*, (ibv_context* context, ibv_cq_init_attr_ex* attr), (context, attr)) \
  X(ResizeCq, resize_cq, ResizeCq, kErrno, int, (ibv_cq* cq, int cqe), (cq, cqe)) \
  X(DestroyCq, destroy_cq, DestroyCq, kErrno, int, (ibv_cq* cq), (cq)) \
  X(ReqNotifyCq, req_notify_cq, ReqNotifyCq, kErrno, int, (ibv_cq* cq, int solicited_only), (cq, solicited_only)) \
  X(GetCqEvent, get_cq_event, GetCqEvent, kMinusOne, int, (ibv_comp_channel* channel, ibv_cq** cq, void** cq_context), (channel, cq, cq_context)) \
  X(AckCqEvents, ack_cq_events, AckCqEvents, kNever, void, (ibv_cq* cq, unsigned int count), (cq, count)) \
  X(PollCq, poll_cq, PollCq, kNegative, int, (ibv_cq* cq, int max_entries, ibv_wc* wc), (cq, max_entries, wc)) \
  X(StartPoll, start_poll, PollCq, kErrno, int, (ibv_cq_ex* cq, ibv_wc* wc, ::faultline::WcTimes* times), (cq, wc, times)) \
  X(CreateSrq, create_srq, CreateSrq, kNull, ibv_srq*, (ibv_pd* pd, ibv_srq_init_attr* attr), (pd, attr)) \
  X(CreateSrqEx, create_srq_ex, CreateSrq, kNull, ibv_srq*, (ibv_context* context, ibv_srq_init_attr_ex* attr), (context, attr)) \
  X(ModifySrq, modify_srq, ModifySrq, kErrno, int, (ibv_srq* srq, ibv_srq_attr* attr, int mask), (srq, attr, mask)) \
  X(QuerySrq, query_srq, QuerySrq, kErrno, int, (ibv_srq* srq, ibv_srq_attr* attr), (srq, attr)) \
  X(DestroySrq, destroy_srq, DestroySrq, kErrno, int, (ibv_srq* srq), (srq)) \
  X(PostSrqRecv, post_srq_recv, PostSrqRecv, kErrno, int, (ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr), (srq, wr, bad_wr)) \
  X(CreateQp, create_qp, CreateQp, kNull, ibv_qp*, (ibv_pd* pd, ibv_qp_init_attr* attr), (pd, attr)) \
  X(CreateQpEx, create_qp_ex, CreateQp, kNull, ibv_qp*, (ibv_context* context, ibv_qp_init_attr_ex* attr), (context, attr)) \
  X(ModifyQp, modify_qp, ModifyQp, kErrno, int, (ibv_qp* qp, ibv_qp_attr* attr, int mask), (qp, attr, mask)) \
  X(QueryQp, query_qp, QueryQp, kErrno, int, (ibv_qp* qp, ibv_qp_attr* attr, int mask, ibv_qp_init_attr* init_attr), (qp, attr, mask, init_attr)) \
  X(DestroyQp, destroy_qp, DestroyQp, kErrno, int, (ibv_qp* qp), (qp)) \
  X(PostSend, post_send, PostSend, kErrno, int, (ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr), (qp, wr, bad_wr)) \
  X(WrComplete, wr_complete, PostSend, kErrno, int, (ibv_qp* qp, ibv_send_wr* wr), (qp, wr)) \
  X(PostRecv, post_recv, PostRecv, kErrno, int, (ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr), (qp, wr, bad_wr)) \
  X(CreateAh, create_ah, CreateAh, kNull, ibv_ah*, (ibv_pd* pd, ibv_ah_attr* attr), (pd, attr)) \
  X(DestroyAh, destroy_ah, DestroyAh, kErrno, int, (ibv_ah* ah), (ah)) \
  X(AttachMcast, attach_mcast, AttachMcast, kErrno, int, (ibv_qp* qp, const ibv_gid* gid, uint16_t lid), (qp, gid, lid)) \
  X(DetachMcast, detach_mcast, DetachMcast, kErrno, int, (ibv_qp* qp, const ibv_gid* gid, uint16_t lid), (qp, gid, lid))
// clang-format on

#endif  // FAULTLINE_TRANSPORT_VERBS_VERB_LIST_H_
