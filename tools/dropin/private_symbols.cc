// What providers such as libmlx5 import from libibverbs, under each private
// version since rdma-core 32. Programs link those and so must find every name,
// but no provider ever owns a simulated device.
#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdint>

#include "tools/dropin/runner_cm_link.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define FAULTLINE_IN_VERSION(number, name, target)                            \
  extern decltype(target) name##_in_##number __attribute__((alias(#target))); \
  __asm__(".symver " #name "_in_" #number ", " #name                          \
          "@IBVERBS_PRIVATE_" #number);

// Makes `target` the symbol `name` of each version but the default.
#define FAULTLINE_IN_OTHER_VERSIONS(name, target) \
  FAULTLINE_IN_VERSION(25, name, target)          \
  FAULTLINE_IN_VERSION(33, name, target)          \
  FAULTLINE_IN_VERSION(57, name, target)          \
  FAULTLINE_IN_VERSION(59, name, target)          \
  FAULTLINE_IN_VERSION(64, name, target)          \
  FAULTLINE_IN_VERSION(65, name, target)

#define FAULTLINE_PRIVATE(name, target)                         \
  extern decltype(target) name __attribute__((alias(#target))); \
  FAULTLINE_IN_OTHER_VERSIONS(name, target)

extern "C" {

// These two are //verbs_sim/abi's, since programs call them.
int ibv_query_gid_type(ibv_context*, uint8_t, unsigned int, int*);
const char* WrOpcodeStr(unsigned int) __asm__("ibv_wr_opcode_str");

int CallQueryGidType(ibv_context* context, uint8_t port, unsigned int index,
                     int* type) {
  return ibv_query_gid_type(context, port, index, type);
}
const char* CallWrOpcodeStr(unsigned int opcode) { return WrOpcodeStr(opcode); }

// The library exports only the real one's symbols, so the drop-in librdmacm
// gets its link from this one, by passing no context.
int ExecuteIoctl(ibv_context* context, faultline::abi::CmLink** link) {
  if (context != nullptr) return EOPNOTSUPP;
  *link = &faultline::dropin::LinkToRunner();
  return 0;
}

unsigned int SameCount(unsigned int count) { return count; }
void DoNothing() {}
int ReturnUnsupported() { return EOPNOTSUPP; }
int ReturnMinusOne() {
  errno = EOPNOTSUPP;
  return -1;
}
void* ReturnNull() {
  errno = EOPNOTSUPP;
  return nullptr;
}
bool never_allowed = false;

void ibv_register_driver() {}

FAULTLINE_IN_OTHER_VERSIONS(ibv_query_gid_type, CallQueryGidType)
FAULTLINE_IN_OTHER_VERSIONS(ibv_wr_opcode_str, CallWrOpcodeStr)
FAULTLINE_PRIVATE(__ioctl_final_num_attrs, SameCount)
FAULTLINE_PRIVATE(execute_ioctl, ExecuteIoctl)
FAULTLINE_PRIVATE(verbs_allow_disassociate_destroy, never_allowed)
FAULTLINE_PRIVATE(_verbs_init_and_alloc_context, ReturnNull)
FAULTLINE_PRIVATE(ibv_dmabuf_heap_alloc, ReturnNull)
FAULTLINE_PRIVATE(ibv_dmabuf_heap_cc_shared_init, ReturnNull)
FAULTLINE_PRIVATE(verbs_open_device, ReturnNull)
FAULTLINE_PRIVATE(ibv_get_fw_ver, ReturnMinusOne)
FAULTLINE_PRIVATE(ibv_read_ibdev_sysfs_file, ReturnMinusOne)
FAULTLINE_PRIVATE(__verbs_log, DoNothing)
FAULTLINE_PRIVATE(ibv_dmabuf_heap_destroy, DoNothing)
FAULTLINE_PRIVATE(ibv_dmabuf_heap_free, DoNothing)
FAULTLINE_PRIVATE(verbs_init_cq, DoNothing)
FAULTLINE_PRIVATE(verbs_set_ops, DoNothing)
FAULTLINE_PRIVATE(verbs_uninit_context, DoNothing)
FAULTLINE_PRIVATE(verbs_register_driver_25, DoNothing)
FAULTLINE_PRIVATE(verbs_register_driver_33, DoNothing)
FAULTLINE_PRIVATE(verbs_register_driver_34, DoNothing)
FAULTLINE_PRIVATE(verbs_register_driver_57, DoNothing)
FAULTLINE_PRIVATE(verbs_register_driver_59, DoNothing)
FAULTLINE_PRIVATE(verbs_register_driver_64, DoNothing)
FAULTLINE_PRIVATE(verbs_register_driver_65, DoNothing)

#define FAULTLINE_CMD(name) FAULTLINE_PRIVATE(ibv_cmd_##name, ReturnUnsupported)
// clang-format off
FAULTLINE_CMD(advise_mr) FAULTLINE_CMD(alloc_dm) FAULTLINE_CMD(alloc_dmah)
FAULTLINE_CMD(alloc_mw) FAULTLINE_CMD(alloc_pd) FAULTLINE_CMD(attach_mcast)
FAULTLINE_CMD(close_xrcd) FAULTLINE_CMD(create_ah)
FAULTLINE_CMD(create_comp_cntr) FAULTLINE_CMD(create_counters)
FAULTLINE_CMD(create_cq) FAULTLINE_CMD(create_cq_ex)
FAULTLINE_CMD(create_cq_ex2) FAULTLINE_CMD(create_flow)
FAULTLINE_CMD(create_flow_action_esp) FAULTLINE_CMD(create_qp)
FAULTLINE_CMD(create_qp_ex) FAULTLINE_CMD(create_qp_ex2)
FAULTLINE_CMD(create_rwq_ind_table) FAULTLINE_CMD(create_srq)
FAULTLINE_CMD(create_srq_ex) FAULTLINE_CMD(create_wq) FAULTLINE_CMD(dealloc_mw)
FAULTLINE_CMD(dealloc_pd) FAULTLINE_CMD(dereg_mr) FAULTLINE_CMD(destroy_ah)
FAULTLINE_CMD(destroy_comp_cntr) FAULTLINE_CMD(destroy_counters)
FAULTLINE_CMD(destroy_cq) FAULTLINE_CMD(destroy_flow)
FAULTLINE_CMD(destroy_flow_action) FAULTLINE_CMD(destroy_qp)
FAULTLINE_CMD(destroy_rwq_ind_table) FAULTLINE_CMD(destroy_srq)
FAULTLINE_CMD(destroy_wq) FAULTLINE_CMD(detach_mcast)
FAULTLINE_CMD(export_dmabuf_fd) FAULTLINE_CMD(free_dm) FAULTLINE_CMD(free_dmah)
FAULTLINE_CMD(get_context) FAULTLINE_CMD(inc_comp_cntr)
FAULTLINE_CMD(inc_err_comp_cntr) FAULTLINE_CMD(modify_cq)
FAULTLINE_CMD(modify_flow_action_esp) FAULTLINE_CMD(modify_qp)
FAULTLINE_CMD(modify_qp_ex) FAULTLINE_CMD(modify_srq) FAULTLINE_CMD(modify_wq)
FAULTLINE_CMD(open_qp) FAULTLINE_CMD(open_xrcd) FAULTLINE_CMD(poll_cq)
FAULTLINE_CMD(post_recv) FAULTLINE_CMD(post_send) FAULTLINE_CMD(post_srq_recv)
FAULTLINE_CMD(qp_attach_comp_cntr) FAULTLINE_CMD(query_comp_cntr_caps)
FAULTLINE_CMD(query_context) FAULTLINE_CMD(query_device)
FAULTLINE_CMD(query_device_any) FAULTLINE_CMD(query_device_ex)
FAULTLINE_CMD(query_mr) FAULTLINE_CMD(query_port)
FAULTLINE_CMD(query_port_speed) FAULTLINE_CMD(query_qp) FAULTLINE_CMD(query_srq)
FAULTLINE_CMD(read_comp_cntr) FAULTLINE_CMD(read_counters)
FAULTLINE_CMD(read_err_comp_cntr) FAULTLINE_CMD(reg_dm_mr)
FAULTLINE_CMD(reg_dmabuf_mr) FAULTLINE_CMD(reg_mr) FAULTLINE_CMD(reg_mr_ex)
FAULTLINE_CMD(req_notify_cq) FAULTLINE_CMD(rereg_mr) FAULTLINE_CMD(resize_cq)
FAULTLINE_CMD(set_comp_cntr) FAULTLINE_CMD(set_err_comp_cntr)
// clang-format on

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
