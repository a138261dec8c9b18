#include "examples/incident/dialer.h"

#include <arpa/inet.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

using faultline::Verbs;

void MustSucceed(const char* verb, int error) {
  if (error == 0) return;
  std::fprintf(stderr, "%s: %s\n", verb, std::strerror(error));
  std::abort();
}

int MoveToRtr(Verbs& verbs, ibv_qp* qp, const std::string& peer) {
  ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 1};
  const int error = verbs.ModifyQp(
      qp, &init,
      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  if (error != 0) return error;
  ibv_qp_attr rtr = {.qp_state = IBV_QPS_RTR,
                     .path_mtu = IBV_MTU_1024,
                     .dest_qp_num = qp->qp_num,
                     .ah_attr = {.grh = {.sgid_index = 1, .hop_limit = 64},
                                 .is_global = 1,
                                 .port_num = 1}};
  inet_pton(AF_INET6, ("::ffff:" + peer).c_str(), rtr.ah_attr.grh.dgid.raw);
  return verbs.ModifyQp(qp, &rtr,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
                            IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

ibv_qp* Dial(Verbs& verbs, ibv_pd* pd, ibv_cq* cq, const std::string& peer) {
  ibv_qp_init_attr attr = {.send_cq = cq,
                           .recv_cq = cq,
                           .cap = {16, 16, 1, 1},
                           .qp_type = IBV_QPT_RC};
  ibv_qp* qp = verbs.CreateQp(pd, &attr);
  if (qp == nullptr) return nullptr;
  const int error = MoveToRtr(verbs, qp, peer);
  if (error == 0) return qp;
  std::fprintf(stderr, "skipping %s: %s\n", peer.c_str(), std::strerror(error));
#ifndef WITH_BUG
  MustSucceed("destroy_qp", verbs.DestroyQp(qp));
#endif
  return nullptr;
}

}  // namespace

int DialAll(Verbs& verbs, const std::vector<std::string>& peers) {
  ibv_device** list = verbs.GetDeviceList(nullptr);
  if (list == nullptr) return 0;
  ibv_context* context =
      list[0] == nullptr ? nullptr : verbs.OpenDevice(list[0]);
  verbs.FreeDeviceList(list);
  if (context == nullptr) return 0;
  ibv_pd* pd = verbs.AllocPd(context);
  ibv_cq* cq = verbs.CreateCq(context, 256, nullptr, nullptr, 0);

  std::vector<ibv_qp*> connected;
  for (const std::string& peer : peers) {
    if (pd == nullptr || cq == nullptr) break;
    if (ibv_qp* qp = Dial(verbs, pd, cq, peer)) connected.push_back(qp);
  }

  for (ibv_qp* qp : connected) MustSucceed("destroy_qp", verbs.DestroyQp(qp));
  if (cq != nullptr) MustSucceed("destroy_cq", verbs.DestroyCq(cq));
  if (pd != nullptr) MustSucceed("dealloc_pd", verbs.DeallocPd(pd));
  verbs.CloseDevice(context);
  return static_cast<int>(connected.size());
}
