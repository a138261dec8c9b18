// The profiles that ship with Faultline, in the format of a profile file.
#ifndef FAULTLINE_VERBS_SIM_PROFILE_BUILT_IN_H_
#define FAULTLINE_VERBS_SIM_PROFILE_BUILT_IN_H_

#include "absl/strings/string_view.h"

namespace faultline::sim {

inline constexpr absl::string_view kRxeProfile = R"(
# Soft-RoCE as observed on Linux 6.1.
vendor_id=0xffffff gid_table_len=1024 comp_vectors=2
max_qp_wr=1048576 max_sge=32 max_inline_data=512 max_cqe=32767
max_qp_rd_atom=128 max_qp_init_rd_atom=128 max_msg_sz=8MiB
rereg_mr=off timestamps=off device_memory=off

stale_errno=off check_attributes=off reuse_qp_numbers=off same_keys=on
queue_depth=hidden_slack round_cq_size=on inline_shares_sges=on

send_before_rts=refuse_but_queue rts_resumes_sends=off recv_in_error=defer
bad_wr_on_state_error=off bad_opcode=complete bad_atomic=refuse
send_slots=finished first_sge_always=off

retry_7_is_endless=on check_packet_length=off check_read_depth=off
ud_above_mtu=drop send_error_state=off

wcs_at_destroy=keep wcs_at_reset=keep junk_in_error_wcs=off
local_errors=operation imm_access_error=remote
grh_flag_when_connected=on imm_flag_on_sends=on cq_overrun=continue
packet_type_in_sl=off scatter_to_cqe=off retry_fatal_event=off
last_wqe_event=off responder_events=off unasked_drain_event=on
)";

inline constexpr absl::string_view kMlx5Profile = R"(
# ConnectX, from the source of rdma-core's provider and of Linux's driver.
# Unconfirmed on hardware. Limits come from firmware; these are as
# ibv_devinfo has shown them, but for max_mr and max_mw, which are at our most.
vendor_id=0x2c9 vendor_part_id=4119 gid_table_len=255 roce_v1_gids=on
max_qp=262144 max_qp_wr=32768 max_sge=30 max_inline_data=828
max_cq=16777216 max_pd=16777216 max_mr=4194304 max_mw=4194304
max_ah=2147483647 max_srq=8388608 max_mcast_grp=2097152 max_mcast_qp_attach=240
resize_srq=off

stale_errno=off reuse_qp_numbers=off same_keys=on
queue_depth=power_of_two round_cq_size=on

# The provider posts without looking at the QP's state or type.
send_before_rts=accept recv_in_reset=accept bad_opcode=refuse_unknown
oversized_post=enomem read_depth_zero=one vendor_errors=on
first_sge_always=off retry_fatal_event=off
)";

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROFILE_BUILT_IN_H_
