#include "tools/bench/write_rig.h"

#include <array>
#include <cstdint>

#include "tools/bench/support.h"

namespace faultline::bench {
namespace {

constexpr uint8_t kRigPort = 1;
constexpr uint8_t kRigGid = 1;
constexpr int kRigAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

}  // namespace

WriteRig::Side::Side(Verbs& table, const Shape& shape, char fill)
    : verbs(table), memory(shape.bytes, fill) {
  ibv_device** const list = verbs.GetDeviceList(nullptr);
  Must(list != nullptr && list[0] != nullptr, "no device");
  device = Must(
      DeviceHandle::Adopt(verbs, Verb::kOpenDevice, verbs.OpenDevice(list[0])));
  verbs.FreeDeviceList(list);
  Must(verbs.QueryGid(device.get(), kRigPort, kRigGid, &gid) == 0, "query_gid");
  pd =
      Must(PdHandle::Adopt(verbs, Verb::kAllocPd, verbs.AllocPd(device.get())));
  cq = Must(CqHandle::Adopt(
      verbs, Verb::kCreateCq,
      verbs.CreateCq(device.get(), kDepth, nullptr, nullptr, 0)));
  for (int i = 0; i < shape.regions; ++i) {
    regions.push_back(Must(MrHandle::Adopt(
        verbs, Verb::kRegMr,
        verbs.RegMr(pd.get(), memory.data(), memory.size(), kRigAccess))));
  }
  for (int i = 0; i < shape.connections; ++i) {
    ibv_qp_init_attr init{.send_cq = cq.get(),
                          .recv_cq = cq.get(),
                          .cap = {kDepth, 1, 1, 1, 0},
                          .qp_type = IBV_QPT_RC};
    qps.push_back(Must(QpHandle::Adopt(verbs, Verb::kCreateQp,
                                       verbs.CreateQp(pd.get(), &init))));
  }
}

void WriteRig::Side::ConnectTo(const Side& peer) {
  for (size_t i = 0; i < qps.size(); ++i) {
    ibv_qp_attr attr{.path_mtu = IBV_MTU_1024,
                     .dest_qp_num = peer.qps[i]->qp_num,
                     .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                     .ah_attr = {.grh = {.dgid = peer.gid,
                                         .sgid_index = kRigGid,
                                         .hop_limit = 1},
                                 .is_global = 1,
                                 .port_num = kRigPort},
                     .port_num = kRigPort,
                     .timeout = 14,
                     .retry_cnt = 7};
    const auto move = [&](ibv_qp_state state, int mask) {
      attr.qp_state = state;
      Must(VerbStatus(Verb::kModifyQp, verbs.ModifyQp(qps[i].get(), &attr,
                                                      IBV_QP_STATE | mask)));
    };
    move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                          IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                          IBV_QP_MIN_RNR_TIMER);
    move(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                          IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  }
}

WriteRig::WriteRig(Verbs& from, Verbs& to, const Shape& shape)
    : from_(from, shape, 'a'), to_(to, shape, 'b') {
  from_.ConnectTo(to_);
  to_.ConnectTo(from_);
}

void WriteRig::Post() {
  ibv_sge source{reinterpret_cast<uintptr_t>(from_.memory.data()),
                 static_cast<uint32_t>(from_.memory.size()),
                 from_.regions[next_region_]->lkey};
  ibv_send_wr write{.sg_list = &source,
                    .num_sge = 1,
                    .opcode = IBV_WR_RDMA_WRITE,
                    .send_flags = IBV_SEND_SIGNALED};
  write.wr.rdma = {reinterpret_cast<uintptr_t>(to_.memory.data()),
                   to_.regions[next_region_]->rkey};
  ibv_send_wr* bad = nullptr;
  Must(from_.verbs.PostSend(from_.qps[next_connection_].get(), &write, &bad) ==
           0,
       "post_send");
  if (++next_connection_ == from_.qps.size()) next_connection_ = 0;
  if (++next_region_ == from_.regions.size()) next_region_ = 0;
}

void WriteRig::Complete(int count) {
  std::array<ibv_wc, kDepth> completions;
  while (count > 0) {
    const int polled =
        from_.verbs.PollCq(from_.cq.get(), count, completions.data());
    Must(polled >= 0, "poll_cq");
    for (int i = 0; i < polled; ++i)
      Must(completions[i].status == IBV_WC_SUCCESS, "a write failed");
    count -= polled;
  }
}

}  // namespace faultline::bench
