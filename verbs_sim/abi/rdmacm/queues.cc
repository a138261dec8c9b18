// The QP, SRQ and CQs of an id.
#include <utility>

#include "verbs_sim/abi/rdmacm/library.h"

namespace faultline::abi::rdmacm {
namespace {

int AttributesFor(const CmaId& id, ibv_qp_attr& attr, int& mask) {
  CmMessage message = {.qp_attr = {.qp_state = attr.qp_state}};
  if (const int error = Ask(id, CmOp::kInitQpAttr, message)) return error;
  attr = message.qp_attr;
  mask = message.number;
  return 0;
}

// `depth`, if given, replaces the read depth that the move sets.
int Move(const CmaId& id, ibv_qp* qp, ibv_qp_state state,
         std::optional<uint8_t> depth = std::nullopt) {
  ibv_qp_attr attr = {.qp_state = state};
  int mask = 0;
  if (const int error = AttributesFor(id, attr, mask)) return error;
  if (depth) attr.max_dest_rd_atomic = attr.max_rd_atomic = *depth;
  return VerbError(ibv_modify_qp(qp, &attr, mask));
}

int MoveBare(ibv_qp* qp, ibv_qp_state state, int more_mask = 0) {
  ibv_qp_attr attr = {.qp_state = state};
  return VerbError(ibv_modify_qp(qp, &attr, IBV_QP_STATE | more_mask));
}

template <typename Object>
void Discard(CmaId& id, Verb verb, int (*destroy)(Object*), Object*& object) {
  Object* const old = std::exchange(object, nullptr);
  NoteDestroy(id.library.link, verb, old, destroy(old));
}

void DestroyCqs(CmaId& id) {
  for (ibv_cq** cq : {&id.recv_cq, &id.send_cq}) {
    if (*cq != nullptr) Discard(id, Verb::kDestroyCq, ibv_destroy_cq, *cq);
  }
  for (ibv_comp_channel** channel :
       {&id.recv_cq_channel, &id.send_cq_channel}) {
    if (*channel == nullptr) continue;
    Discard(id, Verb::kDestroyCompChannel, ibv_destroy_comp_channel, *channel);
  }
}

// Leaves in `wanted` the caller's CQ, the id's own, or a new one of the id's.
int ProvideCq(CmaId& id, uint32_t depth, ibv_comp_channel*& channel,
              ibv_cq*& own, ibv_cq*& wanted) {
  if (wanted != nullptr) return own == nullptr || own == wanted ? 0 : EINVAL;
  if (own == nullptr && depth != 0) {
    channel = ibv_create_comp_channel(id.verbs);
    if (channel == nullptr) return ErrnoOfNull();
    own = ibv_create_cq(id.verbs, static_cast<int>(depth),
                        static_cast<rdma_cm_id*>(&id), channel, 0);
    if (own == nullptr) return ErrnoOfNull();
  }
  wanted = own;
  return 0;
}

int MakeAndStart(CmaId& id, ibv_qp_init_attr_ex& attr) {
  ibv_qp* qp = ibv_create_qp_ex(id.verbs, &attr);
  if (qp == nullptr) return ErrnoOfNull();
  int error = Move(id, qp, IBV_QPS_INIT);
  if (error == 0 && id.datagram()) error = MoveBare(qp, IBV_QPS_RTR);
  if (error == 0 && id.datagram()) {
    error = MoveBare(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN);
  }
  if (error != 0) {
    Discard(id, Verb::kDestroyQp, ibv_destroy_qp, qp);
    return error;
  }
  id.pd = qp->pd;
  id.qp = qp;
  return 0;
}

int CreateExtendedQp(CmaId& id, ibv_qp_init_attr_ex& attr) {
  if (id.qp != nullptr || id.verbs == nullptr) return EINVAL;
  if ((attr.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || attr.pd == nullptr) {
    attr.comp_mask |= IBV_QP_INIT_ATTR_PD;
    attr.pd = id.pd;
  }
  if (attr.pd->context != id.verbs) return EINVAL;
  if (attr.srq == nullptr) attr.srq = id.srq;
  int error = ProvideCq(id, attr.cap.max_recv_wr, id.recv_cq_channel,
                        id.recv_cq, attr.recv_cq);
  if (error == 0) {
    error = ProvideCq(id, attr.cap.max_send_wr, id.send_cq_channel, id.send_cq,
                      attr.send_cq);
  }
  if (error == 0) error = MakeAndStart(id, attr);
  if (error != 0) DestroyCqs(id);
  return error;
}

int CreateSrq(CmaId& id, ibv_srq_init_attr_ex& attr) {
  if ((attr.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0 || id.verbs == nullptr) {
    return EINVAL;
  }
  if ((attr.comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || attr.pd == nullptr) {
    attr.comp_mask |= IBV_SRQ_INIT_ATTR_PD;
    attr.pd = id.pd;
  }
  id.srq = ibv_create_srq_ex(id.verbs, &attr);
  return id.srq == nullptr ? ErrnoOfNull() : 0;
}

}  // namespace

int CreateQp(CmaId& id, ibv_pd* pd, ibv_qp_init_attr* attr) {
  ibv_qp_init_attr_ex extended = {.qp_context = attr->qp_context,
                                  .send_cq = attr->send_cq,
                                  .recv_cq = attr->recv_cq,
                                  .srq = attr->srq,
                                  .cap = attr->cap,
                                  .qp_type = attr->qp_type,
                                  .sq_sig_all = attr->sq_sig_all,
                                  .comp_mask = IBV_QP_INIT_ATTR_PD,
                                  .pd = pd};
  const int error = CreateExtendedQp(id, extended);
  attr->send_cq = extended.send_cq;
  attr->recv_cq = extended.recv_cq;
  attr->srq = extended.srq;
  attr->cap = extended.cap;
  return error;
}

int ConnectQp(CmaId& id, std::optional<uint8_t> responder_resources,
              std::optional<uint8_t> initiator_depth) {
  if (id.qp == nullptr) return 0;
  int error = Move(id, id.qp, IBV_QPS_INIT);  // Now with remote access.
  if (error == 0) error = Move(id, id.qp, IBV_QPS_RTR, responder_resources);
  return error != 0 ? error : Move(id, id.qp, IBV_QPS_RTS, initiator_depth);
}

int FailQp(CmaId& id) {
  return id.qp == nullptr ? 0 : MoveBare(id.qp, IBV_QPS_ERR);
}

extern "C" {

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return PublicCall(CmCall::kInitQpAttr, id, [&](CmaId& own) {
    return AttributesFor(own, *qp_attr, *qp_attr_mask);
  });
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return PublicCall(CmCall::kCreateQp, id, [&](CmaId& own) {
    return CreateQp(own, pd, qp_init_attr);
  });
}

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
  return PublicCall(CmCall::kCreateQp, id, [&](CmaId& own) {
    return CreateExtendedQp(own, *qp_init_attr);
  });
}

void rdma_destroy_qp(rdma_cm_id* id) {
  if (CheckId(__func__, id) != 0) return;
  Discard(CmaId::Of(id), Verb::kDestroyQp, ibv_destroy_qp, id->qp);
  DestroyCqs(CmaId::Of(id));
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
  return PublicCall(CmCall::kCreateSrq, id, [&](CmaId& own) {
    ibv_srq_init_attr_ex extended = {
        .srq_context = attr->srq_context,
        .attr = attr->attr,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
        .srq_type = IBV_SRQT_BASIC,
        .pd = pd};
    const int error = CreateSrq(own, extended);
    attr->attr = extended.attr;
    return error;
  });
}

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
  return PublicCall(CmCall::kCreateSrq, id,
                    [&](CmaId& own) { return CreateSrq(own, *attr); });
}

void rdma_destroy_srq(rdma_cm_id* id) {
  if (CheckId(__func__, id) != 0) return;
  Discard(CmaId::Of(id), Verb::kDestroySrq, ibv_destroy_srq, id->srq);
  DestroyCqs(CmaId::Of(id));
}

}  // extern "C"
}  // namespace faultline::abi::rdmacm
