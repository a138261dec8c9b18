// The one list of verbs. The table, its layers, the mock, the recorder, the
// trace player and the plan language are all generated from it.
//
// Two rows are flat forms of calls that libibverbs spreads over function
// pointers inside an object, where no layer could see them:
//   WrComplete  ibv_wr_start .. ibv_wr_complete: posts a whole chain or none of
//               it, on a QP made by CreateQpEx with send_ops_flags.
//   StartPoll   ibv_start_poll, the ibv_wc_read_* calls and ibv_end_poll: takes
//               one completion. Returns 0, ENOENT when empty, or an errno.
#ifndef FAULTLINE_TRANSPORT_VERBS_VERB_LIST_H_
#define FAULTLINE_TRANSPORT_VERBS_VERB_LIST_H_

// Calls X for each verb with: method, C name without "ibv_", family (the verb
// that a plan names it by), failure convention (see verb.h), return type,
// parameters, arguments.
#define FAULTLINE_VERB_LIST(X) \
  FAULTLINE_INTERNAL_VERBS(FAULTLINE_INTERNAL_PUBLIC_COLUMNS, X)

// The rest of this file may change in any release.
#define FAULTLINE_INTERNAL_PUBLIC_COLUMNS(X, Method, name, family, convention, \
                                          role, traced, causes, ...)           \
  X(Method, name, family, convention, __VA_ARGS__)

// A row has three more columns:
//   role    A VerbRole; see verb_traits.h.
//   traced  The arguments that a trace keeps, besides the verbs objects. Never
//           an address or a key.
//   causes  Why it fails for a correct caller, the likeliest first; these are
//           rows of faults/plan/errnos.cc. An extended form has those of its
//           family.
// clang-format off
#define FAULTLINE_INTERNAL_VERBS(ROW, X) \
  ROW(X, ForkInit, fork_init, ForkInit, kErrno, kOther, (), (kMalloc, kForkTooLate), \
      int, (), ()) \
  ROW(X, GetDeviceList, get_device_list, GetDeviceList, kNull, kQuery, (), (kNoUverbs, kListForbidden, kMalloc), \
      ibv_device**, (int* num_devices), (num_devices)) \
  ROW(X, FreeDeviceList, free_device_list, FreeDeviceList, kNever, kOther, (), (), \
      void, (ibv_device** list), (list)) \
  ROW(X, GetDeviceName, get_device_name, GetDeviceName, kNull, kQuery, (), (), \
      const char*, (ibv_device* device), (device)) \
  ROW(X, GetDeviceGuid, get_device_guid, GetDeviceGuid, kNever, kQuery, (), (), \
      __be64, (ibv_device* device), (device)) \
  ROW(X, OpenDevice, open_device, OpenDevice, kNull, kCreate, (), (kMalloc, kNodeForbidden, kNoDescriptor, kNodeGone), \
      ibv_context*, (ibv_device* device), (device)) \
  ROW(X, CloseDevice, close_device, CloseDevice, kMinusOne, kDestroy, (), (kCloseFails), \
      int, (ibv_context* context), (context)) \
  ROW(X, QueryDevice, query_device, QueryDevice, kErrno, kQuery, (), (kDeviceGone), \
      int, (ibv_context* context, ibv_device_attr* attr), (context, attr)) \
  ROW(X, QueryDeviceEx, query_device_ex, QueryDevice, kErrno, kQuery, (), (), \
      int, (ibv_context* context, const ibv_query_device_ex_input* input, ibv_device_attr_ex* attr), (context, input, attr)) \
  ROW(X, QueryRtValuesEx, query_rt_values_ex, QueryRtValuesEx, kErrno, kQuery, (), (kUnsupported), \
      int, (ibv_context* context, ibv_values_ex* values), (context, values)) \
  ROW(X, QueryPort, query_port, QueryPort, kErrno, kQuery, (port), (kDeviceGone, kRejected), \
      int, (ibv_context* context, uint8_t port, ibv_port_attr* attr), (context, port, attr)) \
  ROW(X, QueryGid, query_gid, QueryGid, kMinusOne, kQuery, (port, index), (kDeviceGone, kEmptyGid), \
      int, (ibv_context* context, uint8_t port, int index, ibv_gid* gid), (context, port, index, gid)) \
  ROW(X, QueryGidEx, query_gid_ex, QueryGid, kErrno, kQuery, (port, index), (), \
      int, (ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry, uint32_t flags), (context, port, index, entry, flags)) \
  ROW(X, QueryGidTable, query_gid_table, QueryGid, kNegative, kQuery, (), (), \
      ssize_t, (ibv_context* context, ibv_gid_entry* entries, size_t max_entries, uint32_t flags), (context, entries, max_entries, flags)) \
  ROW(X, QueryPkey, query_pkey, QueryPkey, kMinusOne, kQuery, (), (kNoPkeyFile, kPkeyIo), \
      int, (ibv_context* context, uint8_t port, int index, __be16* pkey), (context, port, index, pkey)) \
  ROW(X, GetAsyncEvent, get_async_event, GetAsyncEvent, kMinusOne, kQuery, (), (kEventsGone, kSignal), \
      int, (ibv_context* context, ibv_async_event* event), (context, event)) \
  ROW(X, AckAsyncEvent, ack_async_event, AckAsyncEvent, kNever, kOther, (event), (), \
      void, (ibv_async_event* event), (event)) \
  ROW(X, AllocPd, alloc_pd, AllocPd, kNull, kCreate, (), (kLimit, kDeviceGone, kNoResources, kNoAnswer, kFirmwareDead), \
      ibv_pd*, (ibv_context* context), (context)) \
  ROW(X, DeallocPd, dealloc_pd, DeallocPd, kErrno, kDestroy, (), (kBusy, kDeviceGone, kRejected), \
      int, (ibv_pd* pd), (pd)) \
  ROW(X, RegMr, reg_mr, RegMr, kNull, kCreate, (length, access), (kMemlock, kCannotPin, kRejected, kNoResources, kNoMemlock, kDeviceGone, kFirmwareDead, kNoDmabuf, kBadDmabuf), \
      ibv_mr*, (ibv_pd* pd, void* addr, size_t length, int access), (pd, addr, length, access)) \
  ROW(X, RegMrIova2, reg_mr_iova2, RegMr, kNull, kCreate, (length, access), (), \
      ibv_mr*, (ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned int access), (pd, addr, length, iova, access)) \
  ROW(X, RegDmabufMr, reg_dmabuf_mr, RegMr, kNull, kCreate, (length, access), (), \
      ibv_mr*, (ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access), (pd, offset, length, iova, fd, access)) \
  ROW(X, ReregMr, rereg_mr, ReregMr, kReregCode, kModify, (flags, length, access), (kMemlock, kCannotPin, kRejected, kNoResources, kNoMemlock, kDeviceGone, kFirmwareDead), \
      int, (ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access), (mr, flags, pd, addr, length, access)) \
  ROW(X, DeregMr, dereg_mr, DeregMr, kErrno, kDestroy, (), (kBusy, kDeviceGone), \
      int, (ibv_mr* mr), (mr)) \
  ROW(X, AllocMw, alloc_mw, AllocMw, kNull, kCreate, (type), (kLimit, kRejected, kUnsupported, kDeviceGone, kFirmwareDead), \
      ibv_mw*, (ibv_pd* pd, ibv_mw_type type), (pd, type)) \
  ROW(X, BindMw, bind_mw, BindMw, kErrno, kDataPath, (), (kPostNoMemory, kPostRefused), \
      int, (ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind), (qp, mw, bind)) \
  ROW(X, DeallocMw, dealloc_mw, DeallocMw, kErrno, kDestroy, (), (kBusy, kDeviceGone), \
      int, (ibv_mw* mw), (mw)) \
  ROW(X, CreateCompChannel, create_comp_channel, CreateCompChannel, kNull, kCreate, (), (kNoDescriptor, kMalloc, kDeviceGone), \
      ibv_comp_channel*, (ibv_context* context), (context)) \
  ROW(X, DestroyCompChannel, destroy_comp_channel, DestroyCompChannel, kErrno, kDestroy, (), (kChannelBusy), \
      int, (ibv_comp_channel* channel), (channel)) \
  ROW(X, CreateCq, create_cq, CreateCq, kNull, kCreate, (cqe, comp_vector), (kLimit, kRejected, kDeviceGone, kNoResources, kNoAnswer, kFirmwareDead, kNoMemlock), \
      ibv_cq*, (ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel, int comp_vector), (context, cqe, cq_context, channel, comp_vector)) \
  ROW(X, CreateCqEx, create_cq_ex, CreateCq, kNull, kCreate, (attr), (), \
      ibv_cq_ex*, (ibv_context* context, ibv_cq_init_attr_ex* attr), (context, attr)) \
  ROW(X, ResizeCq, resize_cq, ResizeCq, kErrno, kModify, (cqe), (kLimit, kRejected, kUnsupported, kDeviceGone, kFirmwareDead), \
      int, (ibv_cq* cq, int cqe), (cq, cqe)) \
  ROW(X, DestroyCq, destroy_cq, DestroyCq, kErrno, kDestroy, (), (kBusy, kDeviceGone), \
      int, (ibv_cq* cq), (cq)) \
  ROW(X, ReqNotifyCq, req_notify_cq, ReqNotifyCq, kErrno, kOther, (), (kArmFails), \
      int, (ibv_cq* cq, int solicited_only), (cq, solicited_only)) \
  ROW(X, GetCqEvent, get_cq_event, GetCqEvent, kMinusOne, kQuery, (), (kSignal, kEventsGone), \
      int, (ibv_comp_channel* channel, ibv_cq** cq, void** cq_context), (channel, cq, cq_context)) \
  ROW(X, AckCqEvents, ack_cq_events, AckCqEvents, kNever, kOther, (count), (), \
      void, (ibv_cq* cq, unsigned int count), (cq, count)) \
  ROW(X, PollCq, poll_cq, PollCq, kNegative, kDataPath, (), (kPollFails), \
      int, (ibv_cq* cq, int max_entries, ibv_wc* wc), (cq, max_entries, wc)) \
  ROW(X, StartPoll, start_poll, PollCq, kErrno, kDataPath, (), (), \
      int, (ibv_cq_ex* cq, ibv_wc* wc, ::faultline::WcTimes* times), (cq, wc, times)) \
  ROW(X, CreateSrq, create_srq, CreateSrq, kNull, kCreate, (attr), (kLimit, kRejected, kUnsupported, kDeviceGone, kNoResources, kNoAnswer, kFirmwareDead), \
      ibv_srq*, (ibv_pd* pd, ibv_srq_init_attr* attr), (pd, attr)) \
  ROW(X, CreateSrqEx, create_srq_ex, CreateSrq, kNull, kCreate, (attr), (), \
      ibv_srq*, (ibv_context* context, ibv_srq_init_attr_ex* attr), (context, attr)) \
  ROW(X, ModifySrq, modify_srq, ModifySrq, kErrno, kModify, (mask, attr), (kRejected, kDeviceGone, kFirmwareDead), \
      int, (ibv_srq* srq, ibv_srq_attr* attr, int mask), (srq, attr, mask)) \
  ROW(X, QuerySrq, query_srq, QuerySrq, kErrno, kQuery, (), (kDeviceGone, kFirmwareDead), \
      int, (ibv_srq* srq, ibv_srq_attr* attr), (srq, attr)) \
  ROW(X, DestroySrq, destroy_srq, DestroySrq, kErrno, kDestroy, (), (kBusy, kDeviceGone), \
      int, (ibv_srq* srq), (srq)) \
  ROW(X, PostSrqRecv, post_srq_recv, PostSrqRecv, kErrno, kDataPath, (wr), (kPostNoMemory, kPostRefused), \
      int, (ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr), (srq, wr, bad_wr)) \
  ROW(X, CreateQp, create_qp, CreateQp, kNull, kCreate, (attr), (kLimit, kRejected, kDeviceGone, kSilentRefusal, kNoResources, kNoAnswer, kFirmwareDead, kQpTypeUnsupported, kNoMemlock), \
      ibv_qp*, (ibv_pd* pd, ibv_qp_init_attr* attr), (pd, attr)) \
  ROW(X, CreateQpEx, create_qp_ex, CreateQp, kNull, kCreate, (attr), (), \
      ibv_qp*, (ibv_context* context, ibv_qp_init_attr_ex* attr), (context, attr)) \
  ROW(X, ModifyQp, modify_qp, ModifyQp, kErrno, kModify, (mask, attr), (kRejected, kNoNeighbour, kNoRoute, kSourceGidGone, kMalloc, kDeviceGone, kInterfaceGone, kHostUnreachable, kFirmwareDead), \
      int, (ibv_qp* qp, ibv_qp_attr* attr, int mask), (qp, attr, mask)) \
  ROW(X, QueryQp, query_qp, QueryQp, kErrno, kQuery, (), (kDeviceGone, kFirmwareDead), \
      int, (ibv_qp* qp, ibv_qp_attr* attr, int mask, ibv_qp_init_attr* init_attr), (qp, attr, mask, init_attr)) \
  ROW(X, DestroyQp, destroy_qp, DestroyQp, kErrno, kDestroy, (), (kQpBusy, kDeviceGone), \
      int, (ibv_qp* qp), (qp)) \
  ROW(X, PostSend, post_send, PostSend, kErrno, kDataPath, (wr), (kPostNoMemory, kPostRefused), \
      int, (ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr), (qp, wr, bad_wr)) \
  ROW(X, WrComplete, wr_complete, PostSend, kErrno, kDataPath, (wr), (), \
      int, (ibv_qp* qp, ibv_send_wr* wr), (qp, wr)) \
  ROW(X, PostRecv, post_recv, PostRecv, kErrno, kDataPath, (wr), (kPostNoMemory, kPostRefused), \
      int, (ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr), (qp, wr, bad_wr)) \
  ROW(X, CreateAh, create_ah, CreateAh, kNull, kCreate, (attr), (kRejected, kNoNeighbour, kNoRoute, kMalloc, kDeviceGone, kInterfaceGone, kHostUnreachable), \
      ibv_ah*, (ibv_pd* pd, ibv_ah_attr* attr), (pd, attr)) \
  ROW(X, DestroyAh, destroy_ah, DestroyAh, kErrno, kDestroy, (), (kAhBusy, kDeviceGone), \
      int, (ibv_ah* ah), (ah)) \
  ROW(X, AttachMcast, attach_mcast, AttachMcast, kErrno, kModify, (dlid, dgid), (kLimit, kRejected, kDeviceGone, kFirmwareDead), \
      int, (ibv_qp* qp, const ibv_gid* dgid, uint16_t dlid), (qp, dgid, dlid)) \
  ROW(X, DetachMcast, detach_mcast, DetachMcast, kErrno, kModify, (dlid, dgid), (kRejected, kDeviceGone), \
      int, (ibv_qp* qp, const ibv_gid* dgid, uint16_t dlid), (qp, dgid, dlid))
// clang-format on

#endif  // FAULTLINE_TRANSPORT_VERBS_VERB_LIST_H_
