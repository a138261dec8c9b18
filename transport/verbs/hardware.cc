#include "transport/verbs/hardware.h"

#include <dlfcn.h>

#include <cerrno>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "transport/verbs/hardware_extended.h"

namespace faultline::internal {
namespace {

// The exported symbols that the table needs, with their versions. An
// unversioned look-up could find the IBVERBS_1.0 twin, whose structs differ.
// clang-format off
#define FAULTLINE_SYMBOLS(X) \
  X(ibv_fork_init, "IBVERBS_1.1") \
  X(ibv_get_device_list, "IBVERBS_1.1") \
  X(ibv_free_device_list, "IBVERBS_1.1") \
  X(ibv_get_device_name, "IBVERBS_1.1") \
  X(ibv_get_device_guid, "IBVERBS_1.1") \
  X(ibv_open_device, "IBVERBS_1.1") \
  X(ibv_close_device, "IBVERBS_1.1") \
  X(ibv_query_device, "IBVERBS_1.1") \
  X(ibv_query_gid, "IBVERBS_1.1") \
  X(ibv_query_pkey, "IBVERBS_1.1") \
  X(ibv_get_async_event, "IBVERBS_1.1") \
  X(ibv_ack_async_event, "IBVERBS_1.1") \
  X(ibv_alloc_pd, "IBVERBS_1.1") \
  X(ibv_dealloc_pd, "IBVERBS_1.1") \
  X(ibv_reg_mr_iova2, "IBVERBS_1.8") \
  X(ibv_rereg_mr, "IBVERBS_1.1") \
  X(ibv_dereg_mr, "IBVERBS_1.1") \
  X(ibv_create_comp_channel, "IBVERBS_1.0") \
  X(ibv_destroy_comp_channel, "IBVERBS_1.0") \
  X(ibv_create_cq, "IBVERBS_1.1") \
  X(ibv_resize_cq, "IBVERBS_1.1") \
  X(ibv_destroy_cq, "IBVERBS_1.1") \
  X(ibv_get_cq_event, "IBVERBS_1.1") \
  X(ibv_ack_cq_events, "IBVERBS_1.1") \
  X(ibv_create_srq, "IBVERBS_1.1") \
  X(ibv_modify_srq, "IBVERBS_1.1") \
  X(ibv_query_srq, "IBVERBS_1.1") \
  X(ibv_destroy_srq, "IBVERBS_1.1") \
  X(ibv_create_qp, "IBVERBS_1.1") \
  X(ibv_modify_qp, "IBVERBS_1.1") \
  X(ibv_query_qp, "IBVERBS_1.1") \
  X(ibv_destroy_qp, "IBVERBS_1.1") \
  X(ibv_create_ah, "IBVERBS_1.1") \
  X(ibv_destroy_ah, "IBVERBS_1.1") \
  X(ibv_attach_mcast, "IBVERBS_1.1") \
  X(ibv_detach_mcast, "IBVERBS_1.1") \
  X(ibv_query_port, "IBVERBS_1.1") \
  X(ibv_reg_mr, "IBVERBS_1.1") \
  X(ibv_qp_to_qp_ex, "IBVERBS_1.6") \
  X(_ibv_query_gid_ex, "IBVERBS_1.11") \
  X(_ibv_query_gid_table, "IBVERBS_1.11")
// clang-format on

struct Symbols {
#define FAULTLINE_POINTER(name, version) decltype(&::name) name = nullptr;
  FAULTLINE_SYMBOLS(FAULTLINE_POINTER)
#undef FAULTLINE_POINTER
  decltype(&::ibv_reg_dmabuf_mr) ibv_reg_dmabuf_mr = nullptr;
};

template <typename Pointer>
bool Bind(void* library, const char* name, const char* version,
          Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlvsym(library, name, version));
  return pointer != nullptr;
}

// For each verb that returns a pointer. Some providers return null without
// setting errno, and an earlier call's must not pass for the cause.
void ClearErrno() { errno = 0; }

template <typename Object>
Object* Unsupported() {
  errno = EOPNOTSUPP;
  return nullptr;
}

// Three groups: exported symbols; inline functions of verbs.h that reach the
// provider through the context; and inline functions that would name an
// exported symbol, which are spelled out so that nothing is needed at link
// time.
class HardwareVerbs final : public Verbs {
 public:
  explicit HardwareVerbs(const Symbols& symbols) : lib_(symbols) {}

  int ForkInit() override { return lib_.ibv_fork_init(); }
  ibv_device** GetDeviceList(int* num_devices) override {
    ClearErrno();
    return lib_.ibv_get_device_list(num_devices);
  }
  void FreeDeviceList(ibv_device** list) override {
    lib_.ibv_free_device_list(list);
  }
  const char* GetDeviceName(ibv_device* device) override {
    ClearErrno();
    return lib_.ibv_get_device_name(device);
  }
  __be64 GetDeviceGuid(ibv_device* device) override {
    return lib_.ibv_get_device_guid(device);
  }
  ibv_context* OpenDevice(ibv_device* device) override {
    ClearErrno();
    return lib_.ibv_open_device(device);
  }
  int CloseDevice(ibv_context* context) override {
    return lib_.ibv_close_device(context);
  }
  int QueryDevice(ibv_context* context, ibv_device_attr* attr) override {
    return lib_.ibv_query_device(context, attr);
  }
  int QueryGid(ibv_context* context, uint8_t port, int index,
               ibv_gid* gid) override {
    return lib_.ibv_query_gid(context, port, index, gid);
  }
  int QueryPkey(ibv_context* context, uint8_t port, int index,
                __be16* pkey) override {
    return lib_.ibv_query_pkey(context, port, index, pkey);
  }
  int GetAsyncEvent(ibv_context* context, ibv_async_event* event) override {
    return lib_.ibv_get_async_event(context, event);
  }
  void AckAsyncEvent(ibv_async_event* event) override {
    lib_.ibv_ack_async_event(event);
  }
  ibv_pd* AllocPd(ibv_context* context) override {
    ClearErrno();
    return lib_.ibv_alloc_pd(context);
  }
  int DeallocPd(ibv_pd* pd) override { return lib_.ibv_dealloc_pd(pd); }
  ibv_mr* RegMrIova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                     unsigned int access) override {
    ClearErrno();
    return lib_.ibv_reg_mr_iova2(pd, addr, length, iova, access);
  }
  int ReregMr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length,
              int access) override {
    return lib_.ibv_rereg_mr(mr, flags, pd, addr, length, access);
  }
  int DeregMr(ibv_mr* mr) override { return lib_.ibv_dereg_mr(mr); }
  ibv_comp_channel* CreateCompChannel(ibv_context* context) override {
    ClearErrno();
    return lib_.ibv_create_comp_channel(context);
  }
  int DestroyCompChannel(ibv_comp_channel* channel) override {
    return lib_.ibv_destroy_comp_channel(channel);
  }
  ibv_cq* CreateCq(ibv_context* context, int cqe, void* cq_context,
                   ibv_comp_channel* channel, int comp_vector) override {
    ClearErrno();
    return lib_.ibv_create_cq(context, cqe, cq_context, channel, comp_vector);
  }
  int ResizeCq(ibv_cq* cq, int cqe) override {
    return lib_.ibv_resize_cq(cq, cqe);
  }
  int DestroyCq(ibv_cq* cq) override { return lib_.ibv_destroy_cq(cq); }
  int GetCqEvent(ibv_comp_channel* channel, ibv_cq** cq,
                 void** cq_context) override {
    return lib_.ibv_get_cq_event(channel, cq, cq_context);
  }
  void AckCqEvents(ibv_cq* cq, unsigned int count) override {
    lib_.ibv_ack_cq_events(cq, count);
  }
  ibv_srq* CreateSrq(ibv_pd* pd, ibv_srq_init_attr* attr) override {
    ClearErrno();
    return lib_.ibv_create_srq(pd, attr);
  }
  int ModifySrq(ibv_srq* srq, ibv_srq_attr* attr, int mask) override {
    return lib_.ibv_modify_srq(srq, attr, mask);
  }
  int QuerySrq(ibv_srq* srq, ibv_srq_attr* attr) override {
    return lib_.ibv_query_srq(srq, attr);
  }
  int DestroySrq(ibv_srq* srq) override { return lib_.ibv_destroy_srq(srq); }
  ibv_qp* CreateQp(ibv_pd* pd, ibv_qp_init_attr* attr) override {
    ClearErrno();
    return lib_.ibv_create_qp(pd, attr);
  }
  int ModifyQp(ibv_qp* qp, ibv_qp_attr* attr, int mask) override {
    return lib_.ibv_modify_qp(qp, attr, mask);
  }
  int QueryQp(ibv_qp* qp, ibv_qp_attr* attr, int mask,
              ibv_qp_init_attr* init_attr) override {
    return lib_.ibv_query_qp(qp, attr, mask, init_attr);
  }
  int DestroyQp(ibv_qp* qp) override { return lib_.ibv_destroy_qp(qp); }
  ibv_ah* CreateAh(ibv_pd* pd, ibv_ah_attr* attr) override {
    ClearErrno();
    return lib_.ibv_create_ah(pd, attr);
  }
  int DestroyAh(ibv_ah* ah) override { return lib_.ibv_destroy_ah(ah); }
  int AttachMcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) override {
    return lib_.ibv_attach_mcast(qp, gid, lid);
  }
  int DetachMcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) override {
    return lib_.ibv_detach_mcast(qp, gid, lid);
  }

  int QueryRtValuesEx(ibv_context* context, ibv_values_ex* values) override {
    return ibv_query_rt_values_ex(context, values);
  }
  ibv_mw* AllocMw(ibv_pd* pd, ibv_mw_type type) override {
    ClearErrno();
    return ibv_alloc_mw(pd, type);
  }
  int BindMw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) override {
    return ibv_bind_mw(qp, mw, bind);
  }
  int DeallocMw(ibv_mw* mw) override { return ibv_dealloc_mw(mw); }
  ibv_cq_ex* CreateCqEx(ibv_context* context,
                        ibv_cq_init_attr_ex* attr) override {
    ClearErrno();
    return ibv_create_cq_ex(context, attr);
  }
  int ReqNotifyCq(ibv_cq* cq, int solicited_only) override {
    return ibv_req_notify_cq(cq, solicited_only);
  }
  int PollCq(ibv_cq* cq, int max_entries, ibv_wc* wc) override {
    return ibv_poll_cq(cq, max_entries, wc);
  }
  int PostSrqRecv(ibv_srq* srq, ibv_recv_wr* wr,
                  ibv_recv_wr** bad_wr) override {
    return ibv_post_srq_recv(srq, wr, bad_wr);
  }
  int PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) override {
    return ibv_post_send(qp, wr, bad_wr);
  }
  int PostRecv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) override {
    return ibv_post_recv(qp, wr, bad_wr);
  }

  int QueryDeviceEx(ibv_context* context,
                    const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* attr) override {
    if (input != nullptr && input->comp_mask != 0) return EINVAL;
    if (verbs_context* extended = verbs_get_ctx_op(context, query_device_ex)) {
      const int error =
          extended->query_device_ex(context, input, attr, sizeof(*attr));
      if (error != EOPNOTSUPP && error != ENOSYS) return error;
    }
    *attr = {};
    return QueryDevice(context, &attr->orig_attr);
  }
  int QueryPort(ibv_context* context, uint8_t port,
                ibv_port_attr* attr) override {
    if (verbs_context* extended = verbs_get_ctx_op(context, query_port)) {
      return extended->query_port(context, port, attr, sizeof(*attr));
    }
    *attr = {};
    return (lib_.ibv_query_port)(
        context, port, reinterpret_cast<_compat_ibv_port_attr*>(attr));
  }
  int QueryGidEx(ibv_context* context, uint32_t port, uint32_t index,
                 ibv_gid_entry* entry, uint32_t flags) override {
    return lib_._ibv_query_gid_ex(context, port, index, entry, flags,
                                  sizeof(*entry));
  }
  ssize_t QueryGidTable(ibv_context* context, ibv_gid_entry* entries,
                        size_t max_entries, uint32_t flags) override {
    return lib_._ibv_query_gid_table(context, entries, max_entries, flags,
                                     sizeof(*entries));
  }
  ibv_mr* RegMr(ibv_pd* pd, void* addr, size_t length, int access) override {
    ClearErrno();
    // Only the newer call knows to drop optional flags that a kernel lacks.
    if ((access & IBV_ACCESS_OPTIONAL_RANGE) != 0) {
      return RegMrIova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr),
                        access);
    }
    return (lib_.ibv_reg_mr)(pd, addr, length, access);
  }
  ibv_mr* RegDmabufMr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova,
                      int fd, int access) override {
    ClearErrno();
    if (lib_.ibv_reg_dmabuf_mr == nullptr) return Unsupported<ibv_mr>();
    return lib_.ibv_reg_dmabuf_mr(pd, offset, length, iova, fd, access);
  }
  int StartPoll(ibv_cq_ex* cq, ibv_wc* wc,
                ::faultline::WcTimes* times) override {
    return PollThroughReaders(cq, *cq, wc, times);
  }
  ibv_srq* CreateSrqEx(ibv_context* context,
                       ibv_srq_init_attr_ex* attr) override {
    ClearErrno();
    const uint32_t others = attr->comp_mask & ~uint32_t{IBV_SRQ_INIT_ATTR_TYPE};
    const bool basic =
        others == attr->comp_mask || attr->srq_type == IBV_SRQT_BASIC;
    if (basic && others == IBV_SRQ_INIT_ATTR_PD) {
      return CreateSrq(attr->pd, reinterpret_cast<ibv_srq_init_attr*>(attr));
    }
    verbs_context* extended = verbs_get_ctx_op(context, create_srq_ex);
    return extended != nullptr ? extended->create_srq_ex(context, attr)
                               : Unsupported<ibv_srq>();
  }
  ibv_qp* CreateQpEx(ibv_context* context, ibv_qp_init_attr_ex* attr) override {
    ClearErrno();
    if (attr->comp_mask == IBV_QP_INIT_ATTR_PD) {
      return CreateQp(attr->pd, reinterpret_cast<ibv_qp_init_attr*>(attr));
    }
    verbs_context* extended = verbs_get_ctx_op(context, create_qp_ex);
    return extended != nullptr ? extended->create_qp_ex(context, attr)
                               : Unsupported<ibv_qp>();
  }
  int WrComplete(ibv_qp* qp, ibv_send_wr* wr) override {
    ibv_qp_ex* extended = lib_.ibv_qp_to_qp_ex(qp);
    return extended != nullptr ? PostThroughBuilder(extended, wr) : EOPNOTSUPP;
  }

 private:
  const Symbols lib_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Verbs>> LoadLibibverbs(
    const std::string& library) {
  // Never closed: providers keep pointers into it.
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::NotFoundError(
        absl::StrCat("no RDMA library (on Debian, install libibverbs1 and "
                     "ibverbs-providers): ",
                     dlerror()));
  }
  Symbols symbols;
  const char* missing = nullptr;
#define FAULTLINE_BIND(name, version) \
  if (!Bind(handle, #name, version, symbols.name)) missing = #name "@" version;
  FAULTLINE_SYMBOLS(FAULTLINE_BIND)
#undef FAULTLINE_BIND
  if (missing != nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        library, " lacks ", missing, "; rdma-core 32 or later is needed"));
  }
  Bind(handle, "ibv_reg_dmabuf_mr", "IBVERBS_1.12", symbols.ibv_reg_dmabuf_mr);
  return std::make_unique<HardwareVerbs>(symbols);
}

}  // namespace faultline::internal
