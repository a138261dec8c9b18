#include "transport/verbs/hardware.h"

#include <dlfcn.h>

#include <cerrno>
#include <type_traits>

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

template <typename Object>
Object* Unsupported() {
  errno = EOPNOTSUPP;
  return nullptr;
}

// Has a callable member for each verb, under its C name: one of the symbols,
// unless it is one of the following.
struct Libibverbs : Symbols {
  // Inline functions of verbs.h that reach the provider through the context.
  static constexpr auto ibv_query_rt_values_ex = ::ibv_query_rt_values_ex;
  static constexpr auto ibv_alloc_mw = ::ibv_alloc_mw;
  static constexpr auto ibv_bind_mw = ::ibv_bind_mw;
  static constexpr auto ibv_dealloc_mw = ::ibv_dealloc_mw;
  static constexpr auto ibv_create_cq_ex = ::ibv_create_cq_ex;
  static constexpr auto ibv_req_notify_cq = ::ibv_req_notify_cq;
  static constexpr auto ibv_poll_cq = ::ibv_poll_cq;
  static constexpr auto ibv_post_srq_recv = ::ibv_post_srq_recv;
  static constexpr auto ibv_post_send = ::ibv_post_send;
  static constexpr auto ibv_post_recv = ::ibv_post_recv;

  // Inline functions that would name an exported symbol, which are spelled out
  // so that nothing is needed at link time. Parentheses keep off verbs.h's
  // macros.
  int ibv_query_device_ex(ibv_context* context,
                          const ibv_query_device_ex_input* input,
                          ibv_device_attr_ex* attr) const {
    if (input != nullptr && input->comp_mask != 0) return EINVAL;
    if (verbs_context* extended = verbs_get_ctx_op(context, query_device_ex)) {
      const int error =
          extended->query_device_ex(context, input, attr, sizeof(*attr));
      if (error != EOPNOTSUPP && error != ENOSYS) return error;
    }
    *attr = {};
    return ibv_query_device(context, &attr->orig_attr);
  }
  int(ibv_query_port)(ibv_context* context, uint8_t port,
                      ibv_port_attr* attr) const {
    if (verbs_context* extended = verbs_get_ctx_op(context, query_port)) {
      return extended->query_port(context, port, attr, sizeof(*attr));
    }
    *attr = {};
    return (Symbols::ibv_query_port)(
        context, port, reinterpret_cast<_compat_ibv_port_attr*>(attr));
  }
  int ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index,
                       ibv_gid_entry* entry, uint32_t flags) const {
    return _ibv_query_gid_ex(context, port, index, entry, flags,
                             sizeof(*entry));
  }
  ssize_t ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries,
                              size_t max_entries, uint32_t flags) const {
    return _ibv_query_gid_table(context, entries, max_entries, flags,
                                sizeof(*entries));
  }
  ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* addr, size_t length, int access) const {
    // Only the newer call knows to drop optional flags that a kernel lacks.
    if ((access & IBV_ACCESS_OPTIONAL_RANGE) != 0) {
      return ibv_reg_mr_iova2(pd, addr, length,
                              reinterpret_cast<uintptr_t>(addr), access);
    }
    return (Symbols::ibv_reg_mr)(pd, addr, length, access);
  }
  ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length,
                            uint64_t iova, int fd, int access) const {
    if (Symbols::ibv_reg_dmabuf_mr == nullptr) return Unsupported<ibv_mr>();
    return Symbols::ibv_reg_dmabuf_mr(pd, offset, length, iova, fd, access);
  }
  int ibv_start_poll(ibv_cq_ex* cq, ibv_wc* wc,
                     ::faultline::WcTimes* times) const {
    return PollThroughReaders(cq, *cq, wc, times);
  }
  ibv_srq* ibv_create_srq_ex(ibv_context* context,
                             ibv_srq_init_attr_ex* attr) const {
    const uint32_t others = attr->comp_mask & ~uint32_t{IBV_SRQ_INIT_ATTR_TYPE};
    const bool basic =
        others == attr->comp_mask || attr->srq_type == IBV_SRQT_BASIC;
    if (basic && others == IBV_SRQ_INIT_ATTR_PD) {
      return ibv_create_srq(attr->pd,
                            reinterpret_cast<ibv_srq_init_attr*>(attr));
    }
    verbs_context* extended = verbs_get_ctx_op(context, create_srq_ex);
    return extended != nullptr ? extended->create_srq_ex(context, attr)
                               : Unsupported<ibv_srq>();
  }
  ibv_qp* ibv_create_qp_ex(ibv_context* context,
                           ibv_qp_init_attr_ex* attr) const {
    if (attr->comp_mask == IBV_QP_INIT_ATTR_PD) {
      return ibv_create_qp(attr->pd, reinterpret_cast<ibv_qp_init_attr*>(attr));
    }
    verbs_context* extended = verbs_get_ctx_op(context, create_qp_ex);
    return extended != nullptr ? extended->create_qp_ex(context, attr)
                               : Unsupported<ibv_qp>();
  }
  int ibv_wr_complete(ibv_qp* qp, ibv_send_wr* wr) const {
    ibv_qp_ex* extended = ibv_qp_to_qp_ex(qp);
    return extended != nullptr ? PostThroughBuilder(extended, wr) : EOPNOTSUPP;
  }
};

class HardwareVerbs final : public Verbs {
 public:
  explicit HardwareVerbs(const Symbols& symbols) : lib_{symbols} {}

  // Some providers return null without setting errno, and an earlier call's
  // must not pass for the cause.
#define FAULTLINE_CALL(Method, name, family, convention, Result, params, args) \
  Result Method params override {                                              \
    if constexpr (std::is_pointer_v<Result>) errno = 0;                        \
    return (lib_.ibv_##name)args;                                              \
  }
  FAULTLINE_VERB_LIST(FAULTLINE_CALL)
#undef FAULTLINE_CALL

 private:
  const Libibverbs lib_;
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
