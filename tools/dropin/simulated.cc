// The drop-in libibverbs over the simulator. The public functions come from
// //verbs_sim/abi.
#include <infiniband/verbs.h>

#include <cerrno>

#include "tools/dropin/membership.h"
#include "tools/dropin/runner_cm_link.h"
#include "verbs_sim/abi/table.h"
#include "verbs_sim/remote/remote_verbs.h"

namespace faultline {

absl::StatusOr<dropin::Nic> dropin::OpenNic(
    sim::remote::RunnerConnection& connection) {
  auto* mirrors = new sim::remote::Mirrors;
  return Nic{.verbs = NewRemoteVerbs(connection, *mirrors).release(),
             .mirrors = mirrors};
}

Verbs& abi::TableFor(const void* /*handle*/) { return dropin::ProcessTable(); }

}  // namespace faultline

// What providers such as libmlx5 import. Programs link those and so must find
// every name, but no provider ever owns a simulated device.
extern "C" {

// The library exports only the real one's symbols, so the drop-in librdmacm
// gets its link from this one, by passing no context.
int execute_ioctl(ibv_context* context, faultline::abi::CmLink** link) {
  if (context != nullptr) return EOPNOTSUPP;
  *link = &faultline::dropin::LinkToRunner();
  return 0;
}

bool verbs_allow_disassociate_destroy = false;

// NOLINTBEGIN(bugprone-reserved-identifier)
void __verbs_log() {}
unsigned int __ioctl_final_num_attrs(unsigned int count) { return count; }
void* _verbs_init_and_alloc_context() { return nullptr; }
// NOLINTEND(bugprone-reserved-identifier)
void* verbs_open_device() { return nullptr; }
void ibv_register_driver() {}
void verbs_register_driver_34() {}
void verbs_init_cq() {}
void verbs_set_ops() {}
void verbs_uninit_context() {}
int ibv_read_ibdev_sysfs_file() { return -1; }

#define FAULTLINE_COMMAND(name) \
  int ibv_cmd_##name() { return EOPNOTSUPP; }
FAULTLINE_COMMAND(advise_mr)
FAULTLINE_COMMAND(alloc_dm)
FAULTLINE_COMMAND(alloc_mw)
FAULTLINE_COMMAND(alloc_pd)
FAULTLINE_COMMAND(attach_mcast)
FAULTLINE_COMMAND(close_xrcd)
FAULTLINE_COMMAND(create_ah)
FAULTLINE_COMMAND(create_counters)
FAULTLINE_COMMAND(create_cq)
FAULTLINE_COMMAND(create_cq_ex)
FAULTLINE_COMMAND(create_flow)
FAULTLINE_COMMAND(create_flow_action_esp)
FAULTLINE_COMMAND(create_qp)
FAULTLINE_COMMAND(create_qp_ex)
FAULTLINE_COMMAND(create_qp_ex2)
FAULTLINE_COMMAND(create_rwq_ind_table)
FAULTLINE_COMMAND(create_srq)
FAULTLINE_COMMAND(create_srq_ex)
FAULTLINE_COMMAND(create_wq)
FAULTLINE_COMMAND(dealloc_mw)
FAULTLINE_COMMAND(dealloc_pd)
FAULTLINE_COMMAND(dereg_mr)
FAULTLINE_COMMAND(destroy_ah)
FAULTLINE_COMMAND(destroy_counters)
FAULTLINE_COMMAND(destroy_cq)
FAULTLINE_COMMAND(destroy_flow)
FAULTLINE_COMMAND(destroy_flow_action)
FAULTLINE_COMMAND(destroy_qp)
FAULTLINE_COMMAND(destroy_rwq_ind_table)
FAULTLINE_COMMAND(destroy_srq)
FAULTLINE_COMMAND(destroy_wq)
FAULTLINE_COMMAND(detach_mcast)
FAULTLINE_COMMAND(free_dm)
FAULTLINE_COMMAND(get_context)
FAULTLINE_COMMAND(modify_cq)
FAULTLINE_COMMAND(modify_flow_action_esp)
FAULTLINE_COMMAND(modify_qp)
FAULTLINE_COMMAND(modify_qp_ex)
FAULTLINE_COMMAND(modify_srq)
FAULTLINE_COMMAND(modify_wq)
FAULTLINE_COMMAND(open_qp)
FAULTLINE_COMMAND(open_xrcd)
FAULTLINE_COMMAND(poll_cq)
FAULTLINE_COMMAND(post_recv)
FAULTLINE_COMMAND(post_send)
FAULTLINE_COMMAND(post_srq_recv)
FAULTLINE_COMMAND(query_context)
FAULTLINE_COMMAND(query_device_any)
FAULTLINE_COMMAND(query_mr)
FAULTLINE_COMMAND(query_port)
FAULTLINE_COMMAND(query_qp)
FAULTLINE_COMMAND(query_srq)
FAULTLINE_COMMAND(read_counters)
FAULTLINE_COMMAND(reg_dm_mr)
FAULTLINE_COMMAND(reg_dmabuf_mr)
FAULTLINE_COMMAND(reg_mr)
FAULTLINE_COMMAND(req_notify_cq)
FAULTLINE_COMMAND(rereg_mr)
FAULTLINE_COMMAND(resize_cq)
#undef FAULTLINE_COMMAND

}  // extern "C"
