#include "transport/verbs/recorder/describe.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <cstring>

#include "transport/verbs/events.h"
#include "transport/verbs/names.h"
#include "transport/verbs/recorder/qp_attribute_fields.h"

namespace faultline::internal {
namespace {

void AddGid(const char* key, const ibv_gid& gid, Arguments& out) {
  char text[INET6_ADDRSTRLEN];
  out.text_key = key;
  out.text = inet_ntop(AF_INET6, gid.raw, text, sizeof(text));
}

void AddRegion(size_t length, int64_t access, Arguments& out) {
  out.Add("length", static_cast<int64_t>(length));
  out.Add("access", access);
}

void AddSrqSize(const ibv_srq_attr& attr, Arguments& out) {
  out.Add("max_wr", attr.max_wr);
  out.Add("max_sge", attr.max_sge);
}

template <typename InitAttr>
void AddQp(const InitAttr& attr, Arguments& out) {
  out.AddObject("send_cq", HandleKind::kCq, attr.send_cq);
  out.AddObject("recv_cq", HandleKind::kCq, attr.recv_cq);
  AddIfObject(out, attr.srq);
  out.AddName("type", kQpTypeNames, NumberIn(attr.qp_type));
  out.Add("max_send_wr", attr.cap.max_send_wr);
  out.Add("max_recv_wr", attr.cap.max_recv_wr);
  out.Add("max_send_sge", attr.cap.max_send_sge);
  out.Add("max_recv_sge", attr.cap.max_recv_sge);
  out.Add("max_inline_data", attr.cap.max_inline_data);
  out.Add("sq_sig_all", attr.sq_sig_all);
}

void AddGroup(const ibv_gid* gid, uint16_t lid, Arguments& out) {
  out.Add("dlid", lid);
  if (gid != nullptr) AddGid("dgid", *gid, out);
}

void AddLimits(const ibv_device_attr& attr, Arguments& out) {
  out.Add("vendor_id", attr.vendor_id);
  out.Add("vendor_part_id", attr.vendor_part_id);
  out.Add("max_qp_wr", attr.max_qp_wr);
  out.Add("max_sge", attr.max_sge);
  out.Add("max_cqe", attr.max_cqe);
  out.Add("max_qp_rd_atom", attr.max_qp_rd_atom);
  out.Add("max_qp_init_rd_atom", attr.max_qp_init_rd_atom);
}

}  // namespace

void DescribeChain(Verb verb, Chain chain, Arguments& out) {
  out.Add("requests", chain.requests);
  if (InfoOf(verb).family == Verb::kPostSend) {
    out.AddName("opcode", kWrOpcodeNames, chain.opcode);
  }
  out.Add("bytes", chain.bytes);
}

void DescribeCompletion(const ibv_wc& wc, Arguments& out) {
  out.Add("qpn", wc.qp_num);
  out.AddName("status", kWcStatusNames, NumberIn(wc.status));
  if (NumberIn(wc.status) != IBV_WC_SUCCESS) {
    out.Add("vendor_err", wc.vendor_err);
    return;
  }
  const int opcode = NumberIn(wc.opcode);
  out.AddName("opcode", kWcOpcodeNames, opcode);
  if ((opcode & IBV_WC_RECV) != 0 || opcode == IBV_WC_RDMA_READ) {
    out.Add("bytes", wc.byte_len);
  }
}

void DescribeEvent(const ibv_async_event& event, Arguments& out) {
  out.AddName("type", kEventNames, NumberIn(event.event_type));
  switch (ElementOfEvent(NumberIn(event.event_type))) {
    case EventElement::kCq:
      return AddIfObject(out, event.element.cq);
    case EventElement::kSrq:
      return AddIfObject(out, event.element.srq);
    case EventElement::kQp:
      return AddIfObject(out, event.element.qp);
    case EventElement::kPort:
      return out.Add("port", event.element.port_num);
    case EventElement::kNone:
      return;
  }
}

void Describe(Of<Verb::kQueryPort>, Arguments& out, ibv_context*, uint8_t port,
              ibv_port_attr*) {
  out.Add("port", port);
}

void Describe(Of<Verb::kQueryGid>, Arguments& out, ibv_context*, uint8_t port,
              int index, ibv_gid*) {
  out.Add("port", port);
  out.Add("index", index);
}

void Describe(Of<Verb::kQueryGidEx>, Arguments& out, ibv_context*,
              uint32_t port, uint32_t index, ibv_gid_entry*, uint32_t) {
  out.Add("port", port);
  out.Add("index", index);
}

void Describe(Of<Verb::kAckAsyncEvent>, Arguments& out,
              ibv_async_event* event) {
  if (event != nullptr) DescribeEvent(*event, out);
}

void Describe(Of<Verb::kRegMr>, Arguments& out, ibv_pd*, void*, size_t length,
              int access) {
  AddRegion(length, access, out);
}

void Describe(Of<Verb::kRegMrIova2>, Arguments& out, ibv_pd*, void*,
              size_t length, uint64_t, unsigned int access) {
  AddRegion(length, access, out);
}

void Describe(Of<Verb::kRegDmabufMr>, Arguments& out, ibv_pd*, uint64_t,
              size_t length, uint64_t, int, int access) {
  AddRegion(length, access, out);
}

void Describe(Of<Verb::kReregMr>, Arguments& out, ibv_mr*, int flags, ibv_pd*,
              void*, size_t length, int access) {
  out.Add("flags", flags);
  AddRegion(length, access, out);
}

void Describe(Of<Verb::kAllocMw>, Arguments& out, ibv_pd*, ibv_mw_type type) {
  out.Add("type", NumberIn(type));
}

void Describe(Of<Verb::kCreateCq>, Arguments& out, ibv_context*, int cqe, void*,
              ibv_comp_channel*, int comp_vector) {
  out.Add("cqe", cqe);
  out.Add("comp_vector", comp_vector);
}

void Describe(Of<Verb::kCreateCqEx>, Arguments& out, ibv_context*,
              ibv_cq_init_attr_ex* attr) {
  if (attr == nullptr) return;
  AddIfObject(out, attr->channel);
  out.Add("cqe", attr->cqe);
  out.Add("comp_vector", attr->comp_vector);
  out.Add("wc_flags", static_cast<int64_t>(attr->wc_flags));
}

void Describe(Of<Verb::kResizeCq>, Arguments& out, ibv_cq*, int cqe) {
  out.Add("cqe", cqe);
}

void Describe(Of<Verb::kAckCqEvents>, Arguments& out, ibv_cq*,
              unsigned int count) {
  out.Add("count", count);
}

void Describe(Of<Verb::kCreateSrq>, Arguments& out, ibv_pd*,
              ibv_srq_init_attr* attr) {
  if (attr != nullptr) AddSrqSize(attr->attr, out);
}

void Describe(Of<Verb::kCreateSrqEx>, Arguments& out, ibv_context*,
              ibv_srq_init_attr_ex* attr) {
  if (attr == nullptr) return;
  if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) != 0) AddIfObject(out, attr->pd);
  AddSrqSize(attr->attr, out);
}

void Describe(Of<Verb::kModifySrq>, Arguments& out, ibv_srq*,
              ibv_srq_attr* attr, int mask) {
  out.Add("mask", mask);
  if (attr == nullptr) return;
  if ((mask & IBV_SRQ_MAX_WR) != 0) out.Add("max_wr", attr->max_wr);
  if ((mask & IBV_SRQ_LIMIT) != 0) out.Add("srq_limit", attr->srq_limit);
}

void Describe(Of<Verb::kCreateQp>, Arguments& out, ibv_pd*,
              ibv_qp_init_attr* attr) {
  if (attr != nullptr) AddQp(*attr, out);
}

void Describe(Of<Verb::kCreateQpEx>, Arguments& out, ibv_context*,
              ibv_qp_init_attr_ex* attr) {
  if (attr == nullptr) return;
  if ((attr->comp_mask & IBV_QP_INIT_ATTR_PD) != 0) AddIfObject(out, attr->pd);
  AddQp(*attr, out);
  if ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
    out.Add("send_ops_flags", static_cast<int64_t>(attr->send_ops_flags));
  }
}

void Describe(Of<Verb::kModifyQp>, Arguments& out, ibv_qp*, ibv_qp_attr* attr,
              int mask) {
  out.Add("mask", mask);
  if (attr == nullptr) return;
  if ((mask & IBV_QP_STATE) != 0) {
    out.AddName("to", kQpStateNames, NumberIn(attr->qp_state));
  }
  for (const QpAttributeField& field : kQpAttributeFields) {
    if ((mask & field.mask) != 0) out.Add(field.key, field.Get(*attr));
  }
  if ((mask & IBV_QP_AV) != 0 && attr->ah_attr.is_global != 0) {
    AddGid("dgid", attr->ah_attr.grh.dgid, out);
  }
}

void Describe(Of<Verb::kCreateAh>, Arguments& out, ibv_pd*, ibv_ah_attr* attr) {
  if (attr == nullptr) return;
  out.Add("ah_port", attr->port_num);
  out.Add("dlid", attr->dlid);
  out.Add("is_global", attr->is_global);
  if (attr->is_global == 0) return;
  out.Add("sgid_index", attr->grh.sgid_index);
  out.Add("hop_limit", attr->grh.hop_limit);
  AddGid("dgid", attr->grh.dgid, out);
}

void Describe(Of<Verb::kAttachMcast>, Arguments& out, ibv_qp*,
              const ibv_gid* gid, uint16_t lid) {
  AddGroup(gid, lid, out);
}

void Describe(Of<Verb::kDetachMcast>, Arguments& out, ibv_qp*,
              const ibv_gid* gid, uint16_t lid) {
  AddGroup(gid, lid, out);
}

void Describe(Of<Verb::kPostSend>, Arguments& out, ibv_qp*, ibv_send_wr* wr,
              ibv_send_wr**) {
  DescribeChain(Verb::kPostSend, Chain::Of(wr), out);
}

void Describe(Of<Verb::kWrComplete>, Arguments& out, ibv_qp*, ibv_send_wr* wr) {
  DescribeChain(Verb::kWrComplete, Chain::Of(wr), out);
}

void Describe(Of<Verb::kPostRecv>, Arguments& out, ibv_qp*, ibv_recv_wr* wr,
              ibv_recv_wr**) {
  DescribeChain(Verb::kPostRecv, Chain::Of(wr), out);
}

void Describe(Of<Verb::kPostSrqRecv>, Arguments& out, ibv_srq*, ibv_recv_wr* wr,
              ibv_recv_wr**) {
  DescribeChain(Verb::kPostSrqRecv, Chain::Of(wr), out);
}

void DescribeOutputs(Of<Verb::kOpenDevice>, Arguments& out,
                     ibv_device* device) {
  out.text_key = "dev";
  out.text.assign(device->name, strnlen(device->name, sizeof(device->name)));
}

void DescribeOutputs(Of<Verb::kQueryDevice>, Arguments& out, ibv_context*,
                     ibv_device_attr* attr) {
  AddLimits(*attr, out);
}

void DescribeOutputs(Of<Verb::kQueryDeviceEx>, Arguments& out, ibv_context*,
                     const ibv_query_device_ex_input*,
                     ibv_device_attr_ex* attr) {
  AddLimits(attr->orig_attr, out);
}

void DescribeOutputs(Of<Verb::kQueryPort>, Arguments& out, ibv_context*,
                     uint8_t, ibv_port_attr* attr) {
  out.AddName("state", kPortStateNames, NumberIn(attr->state));
  out.Add("active_mtu", NumberIn(attr->active_mtu));
  out.Add("link_layer", attr->link_layer);
}

void DescribeOutputs(Of<Verb::kQueryQp>, Arguments& out, ibv_qp*,
                     ibv_qp_attr* attr, int mask, ibv_qp_init_attr*) {
  if ((mask & IBV_QP_STATE) == 0) return;
  out.AddName("state", kQpStateNames, NumberIn(attr->qp_state));
}

void DescribeOutputs(Of<Verb::kGetCqEvent>, Arguments& out, ibv_comp_channel*,
                     ibv_cq** cq, void**) {
  AddIfObject(out, *cq);
}

}  // namespace faultline::internal
