// ibv_qp_ex: the calls from ibv_wr_start on build a chain for WrComplete.
#include <pthread.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>

#include "absl/container/inlined_vector.h"
#include "transport/platform/tsan.h"
#include "verbs_sim/abi/operations.h"
#include "verbs_sim/abi/table.h"

namespace faultline::abi {
namespace {

struct BuiltWr {
  ibv_send_wr wr = {};
  absl::InlinedVector<ibv_sge, 2> entries;
  std::string inline_bytes;  // The caller may reuse its buffer at once.
};

struct WrBatch {
  absl::InlinedVector<BuiltWr, 2> requests;
  BuiltWr misplaced;  // Takes what a setter writes before any builder.
  int error = 0;
};

struct ExtendedQps {
  std::mutex mutex;
  std::unordered_set<const ibv_qp*> set;
};

ExtendedQps& TheExtendedQps() {
  static ExtendedQps* const qps = faultline::internal::NewStatic<ExtendedQps>();
  return *qps;
}

// A builder called with no ibv_wr_start begins a batch that will fail.
WrBatch& BatchOf(ibv_qp_ex* qp) {
  if (qp->comp_mask == 0) {
    qp->wr_start(qp);
    BatchOf(qp).error = EINVAL;
  }
  return *reinterpret_cast<WrBatch*>(qp->comp_mask);
}

void StartBatch(ibv_qp_ex* qp) {
  pthread_mutex_lock(&qp->qp_base.mutex);
  qp->comp_mask = reinterpret_cast<uintptr_t>(new WrBatch);
}

void EndBatch(ibv_qp_ex* qp) {
  delete &BatchOf(qp);
  qp->comp_mask = 0;
  pthread_mutex_unlock(&qp->qp_base.mutex);
}

int CompleteBatch(ibv_qp_ex* qp) {
  WrBatch& batch = BatchOf(qp);
  ibv_send_wr* chain = nullptr;
  ibv_send_wr** link = &chain;
  for (BuiltWr& request : batch.requests) {
    if (!request.inline_bytes.empty()) {
      request.entries = {
          {reinterpret_cast<uintptr_t>(request.inline_bytes.data()),
           static_cast<uint32_t>(request.inline_bytes.size()), 0}};
    }
    request.wr.sg_list = request.entries.data();
    request.wr.num_sge = static_cast<int>(request.entries.size());
    *link = &request.wr;
    link = &request.wr.next;
  }
  int error = batch.error;
  if (error == 0 && chain != nullptr) {
    error = TableFor(qp).WrComplete(&qp->qp_base, chain);
  }
  EndBatch(qp);
  return error;
}

ibv_send_wr& Add(ibv_qp_ex* qp, ibv_wr_opcode opcode) {
  ibv_send_wr& wr = BatchOf(qp).requests.emplace_back().wr;
  wr.wr_id = qp->wr_id;
  wr.send_flags = qp->wr_flags & ~static_cast<unsigned>(IBV_SEND_INLINE);
  wr.opcode = opcode;
  return wr;
}

ibv_send_wr& AddRdma(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t rkey,
                     uint64_t address) {
  ibv_send_wr& wr = Add(qp, opcode);
  wr.wr.rdma = {address, rkey};
  return wr;
}

BuiltWr& Latest(ibv_qp_ex* qp) {
  WrBatch& batch = BatchOf(qp);
  if (!batch.requests.empty()) return batch.requests.back();
  batch.error = EINVAL;
  return batch.misplaced;
}

void SetInlineData(ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
  // Far above any device's limit, which the table checks.
  constexpr size_t kMaxInlineBytes = size_t{1} << 20;
  BuiltWr& request = Latest(qp);
  request.wr.send_flags |= IBV_SEND_INLINE;
  for (size_t i = 0; i < count; ++i) {
    if (buffers[i].length > kMaxInlineBytes - request.inline_bytes.size()) {
      BatchOf(qp).error = ENOMEM;
      return;
    }
    request.inline_bytes.append(static_cast<const char*>(buffers[i].addr),
                                buffers[i].length);
  }
}

void InstallBuilders(ibv_qp_ex& ex) {
  ex.wr_send = [](ibv_qp_ex* qp) { Add(qp, IBV_WR_SEND); };
  ex.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
    Add(qp, IBV_WR_SEND_WITH_IMM).imm_data = immediate;
  };
  ex.wr_send_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    Add(qp, IBV_WR_SEND_WITH_INV).invalidate_rkey = rkey;
  };
  ex.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    AddRdma(qp, IBV_WR_RDMA_READ, rkey, address);
  };
  ex.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    AddRdma(qp, IBV_WR_RDMA_WRITE, rkey, address);
  };
  ex.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address,
                            __be32 immediate) {
    AddRdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address).imm_data = immediate;
  };
  ex.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address,
                            uint64_t compare, uint64_t swap) {
    Add(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap,
                                                    rkey};
  };
  ex.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address,
                              uint64_t addend) {
    Add(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, addend, 0, rkey};
  };
  ex.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* mw, uint32_t rkey,
                     const ibv_mw_bind_info* info) {
    Add(qp, IBV_WR_BIND_MW).bind_mw = {mw, rkey, *info};
  };
  ex.wr_local_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    Add(qp, IBV_WR_LOCAL_INV).invalidate_rkey = rkey;
  };
  ex.wr_send_tso = [](ibv_qp_ex* qp, void*, uint16_t, uint16_t) {
    BatchOf(qp).error = EOPNOTSUPP;
  };
}

// ibv_qp_ex has grown by wr_atomic_write and then wr_flush. An older provider's
// ends before them, and so may our verbs.h's; but whoever accepted the flag for
// one has room for it.
void InstallNewerBuilders(ibv_qp_ex& ex, uint64_t send_ops_flags) {
  constexpr uint64_t kWithFlush = 1 << 11;
  constexpr uint64_t kWithAtomicWrite = 1 << 12;
  void (*const refuse)(ibv_qp_ex*) = [](ibv_qp_ex* qp) {
    BatchOf(qp).error = EOPNOTSUPP;
  };
  char* slot = reinterpret_cast<char*>(&ex) + offsetof(ibv_qp_ex, wr_abort);
  for (const uint64_t flag : {kWithAtomicWrite, kWithFlush}) {
    slot += sizeof(refuse);
    if ((send_ops_flags & flag) != 0)
      std::memcpy(slot, &refuse, sizeof(refuse));
  }
}

void InstallSetters(ibv_qp_ex& ex) {
  ex.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn,
                         uint32_t qkey) {
    Latest(qp).wr.wr.ud = {ah, qpn, qkey};
  };
  ex.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t number) {
    Latest(qp).wr.qp_type.xrc.remote_srqn = number;
  };
  ex.wr_set_inline_data_list = &SetInlineData;
  ex.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    const ibv_data_buf buffer = {address, length};
    SetInlineData(qp, 1, &buffer);
  };
  ex.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, uint64_t address,
                     uint32_t length) {
    Latest(qp).entries = {{address, length, lkey}};
  };
  ex.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* entries) {
    Latest(qp).entries.assign(entries, entries + count);
  };
}

}  // namespace

void AdoptQp(ibv_qp_ex& qp, uint64_t send_ops_flags) {
  qp.comp_mask = 0;
  qp.wr_start = &StartBatch;
  qp.wr_complete = &CompleteBatch;
  qp.wr_abort = &EndBatch;
  InstallBuilders(qp);
  InstallNewerBuilders(qp, send_ops_flags);
  InstallSetters(qp);
  ExtendedQps& qps = TheExtendedQps();
  std::lock_guard lock(qps.mutex);
  qps.set.insert(&qp.qp_base);
}

void AdoptPlainQp(ibv_qp* qp) {
  ExtendedQps& qps = TheExtendedQps();
  std::lock_guard lock(qps.mutex);
  qps.set.erase(qp);
}

ibv_qp_ex* ExtendedQp(ibv_qp* qp) {
  ExtendedQps& qps = TheExtendedQps();
  std::lock_guard lock(qps.mutex);
  return qps.set.contains(qp) ? reinterpret_cast<ibv_qp_ex*>(qp) : nullptr;
}

}  // namespace faultline::abi
