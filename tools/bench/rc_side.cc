#include "tools/bench/rc_side.h"

#include "tools/bench/support.h"
#include "transport/verbs/rig_steps.h"

namespace faultline::bench {
namespace {

constexpr uint8_t kRigPort = 1;
constexpr uint8_t kRigGid = 1;

}  // namespace

RcSide::RcSide(Verbs& table, const Shape& shape)
    : verbs(table),
      device(Must(DeviceHandle::Adopt(verbs, Verb::kOpenDevice,
                                      rigs::OpenNthDevice(verbs)))),
      pd(Must(
          PdHandle::Adopt(verbs, Verb::kAllocPd, verbs.AllocPd(device.get())))),
      cq(Must(CqHandle::Adopt(
          verbs, Verb::kCreateCq,
          verbs.CreateCq(device.get(), static_cast<int>(2 * shape.depth),
                         nullptr, nullptr, 0)))) {
  Must(verbs.QueryGid(device.get(), kRigPort, kRigGid, &gid) == 0, "query_gid");
  for (int i = 0; i < shape.connections; ++i) {
    ibv_qp_init_attr init{
        .send_cq = cq.get(),
        .recv_cq = cq.get(),
        .cap = {shape.depth, shape.depth, 1, 1, shape.inline_bytes},
        .qp_type = IBV_QPT_RC};
    qps.push_back(Must(QpHandle::Adopt(verbs, Verb::kCreateQp,
                                       verbs.CreateQp(pd.get(), &init))));
  }
}

void RcSide::ConnectTo(const RcSide& peer) {
  for (size_t i = 0; i < qps.size(); ++i) {
    const ibv_qp_attr attr{.path_mtu = IBV_MTU_1024,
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
    Must(VerbStatus(Verb::kModifyQp, rigs::RaiseQp(verbs, qps[i].get(), attr)));
  }
}

const ibv_mr& RcSide::Register(std::vector<char>& memory) {
  return *regions
              .emplace_back(Must(MrHandle::Adopt(
                  verbs, Verb::kRegMr,
                  verbs.RegMr(
                      pd.get(), memory.data(), memory.size(),
                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE))))
              .get();
}

}  // namespace faultline::bench
