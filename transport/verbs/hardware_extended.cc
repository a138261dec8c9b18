#include "transport/verbs/hardware_extended.h"

#include <cerrno>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace faultline::internal {
namespace {

// A provider leaves null the builders that were not asked for at creation.
template <typename Builder, typename... Args>
bool Build(ibv_qp_ex* qp, Builder builder, Args... args) {
  if (builder == nullptr) return false;
  builder(qp, args...);
  return true;
}

bool BuildOperation(ibv_qp_ex* qp, const ibv_send_wr& wr) {
  const auto& rdma = wr.wr.rdma;
  const auto& atomic = wr.wr.atomic;
  switch (wr.opcode) {
    case IBV_WR_SEND:
      return Build(qp, qp->wr_send);
    case IBV_WR_SEND_WITH_IMM:
      return Build(qp, qp->wr_send_imm, wr.imm_data);
    case IBV_WR_SEND_WITH_INV:
      return Build(qp, qp->wr_send_inv, wr.invalidate_rkey);
    case IBV_WR_RDMA_WRITE:
      return Build(qp, qp->wr_rdma_write, rdma.rkey, rdma.remote_addr);
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return Build(qp, qp->wr_rdma_write_imm, rdma.rkey, rdma.remote_addr,
                   wr.imm_data);
    case IBV_WR_RDMA_READ:
      return Build(qp, qp->wr_rdma_read, rdma.rkey, rdma.remote_addr);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return Build(qp, qp->wr_atomic_cmp_swp, atomic.rkey, atomic.remote_addr,
                   atomic.compare_add, atomic.swap);
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return Build(qp, qp->wr_atomic_fetch_add, atomic.rkey, atomic.remote_addr,
                   atomic.compare_add);
    case IBV_WR_LOCAL_INV:
      return Build(qp, qp->wr_local_inv, wr.invalidate_rkey);
    case IBV_WR_BIND_MW:
      return Build(qp, qp->wr_bind_mw, wr.bind_mw.mw, wr.bind_mw.rkey,
                   &wr.bind_mw.bind_info);
    default:
      return false;
  }
}

void SetData(ibv_qp_ex* qp, const ibv_send_wr& wr) {
  if (wr.opcode == IBV_WR_LOCAL_INV || wr.opcode == IBV_WR_BIND_MW) return;
  if (qp->qp_base.qp_type == IBV_QPT_UD) {
    ibv_wr_set_ud_addr(qp, wr.wr.ud.ah, wr.wr.ud.remote_qpn,
                       wr.wr.ud.remote_qkey);
  }
  const auto entries = absl::MakeConstSpan(wr.sg_list, wr.num_sge);
  if ((wr.send_flags & IBV_SEND_INLINE) == 0) {
    ibv_wr_set_sge_list(qp, entries.size(), entries.data());
    return;
  }
  absl::InlinedVector<ibv_data_buf, 4> buffers;
  for (const ibv_sge& entry : entries) {
    buffers.push_back({reinterpret_cast<void*>(entry.addr), entry.length});
  }
  ibv_wr_set_inline_data_list(qp, buffers.size(), buffers.data());
}

// Likewise for the readers of fields that were not asked for.
template <typename Reader, typename Field>
void Read(ibv_cq_ex* cq, Reader reader, Field& field) {
  if (reader != nullptr) field = static_cast<Field>(reader(cq));
}

void ReadGoodCompletion(ibv_cq_ex* cq, const ibv_cq_ex& readers, ibv_wc& wc,
                        WcTimes& times) {
  Read(cq, readers.read_opcode, wc.opcode);
  Read(cq, readers.read_wc_flags, wc.wc_flags);
  Read(cq, readers.read_byte_len, wc.byte_len);
  Read(cq, readers.read_imm_data, wc.imm_data);
  Read(cq, readers.read_src_qp, wc.src_qp);
  Read(cq, readers.read_slid, wc.slid);
  Read(cq, readers.read_sl, wc.sl);
  Read(cq, readers.read_dlid_path_bits, wc.dlid_path_bits);
  Read(cq, readers.read_completion_ts, times.completion_ts);
  Read(cq, readers.read_completion_wallclock_ns, times.completion_wallclock_ns);
}

}  // namespace

int PostThroughBuilder(ibv_qp_ex* qp, const ibv_send_wr* chain) {
  ibv_wr_start(qp);
  for (const ibv_send_wr* wr = chain; wr != nullptr; wr = wr->next) {
    qp->wr_id = wr->wr_id;
    qp->wr_flags = wr->send_flags & ~static_cast<unsigned>(IBV_SEND_INLINE);
    if (wr->num_sge < 0 || !BuildOperation(qp, *wr)) {
      ibv_wr_abort(qp);
      return EINVAL;
    }
    SetData(qp, *wr);
  }
  return ibv_wr_complete(qp);
}

int PollThroughReaders(ibv_cq_ex* cq, const ibv_cq_ex& readers, ibv_wc* wc,
                       WcTimes* times) {
  ibv_poll_cq_attr attr{};
  if (const int error = readers.start_poll(cq, &attr); error != 0) return error;
  *wc = {};
  wc->wr_id = cq->wr_id;
  wc->status = cq->status;
  Read(cq, readers.read_vendor_err, wc->vendor_err);
  Read(cq, readers.read_qp_num, wc->qp_num);
  WcTimes read_times;
  if (wc->status == IBV_WC_SUCCESS)
    ReadGoodCompletion(cq, readers, *wc, read_times);
  readers.end_poll(cq);
  if (times != nullptr) *times = read_times;
  return 0;
}

}  // namespace faultline::internal
