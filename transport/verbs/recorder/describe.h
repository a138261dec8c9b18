// What a trace says about each verb's arguments and results. A verb with no
// overload here is recorded with the objects that it was given.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_DESCRIBE_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_DESCRIBE_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "transport/verbs/recorder/record.h"
#include "transport/verbs/verb.h"

namespace faultline::internal {

template <typename T>
inline constexpr HandleKind kKindOf = HandleKind::kNone;
#define FAULTLINE_KIND(Type, kind) \
  template <>                      \
  inline constexpr HandleKind kKindOf<Type*> = HandleKind::kind
FAULTLINE_KIND(ibv_context, kContext);
FAULTLINE_KIND(ibv_pd, kPd);
FAULTLINE_KIND(ibv_comp_channel, kChannel);
FAULTLINE_KIND(ibv_cq, kCq);
FAULTLINE_KIND(ibv_cq_ex, kCq);
FAULTLINE_KIND(ibv_mr, kMr);
FAULTLINE_KIND(ibv_srq, kSrq);
FAULTLINE_KIND(ibv_ah, kAh);
FAULTLINE_KIND(ibv_qp, kQp);
FAULTLINE_KIND(ibv_mw, kMw);
#undef FAULTLINE_KIND

// Adds `parameter` under the name of its kind, if it is a verbs object.
template <typename T>
void AddIfObject(Arguments& out, T parameter) {
  if constexpr (kKindOf<T> != HandleKind::kNone) {
    out.AddObject(KindName(kKindOf<T>), kKindOf<T>, parameter);
  }
}

// A caller may leave any number in an enum.
template <typename Enum>
int NumberIn(const Enum& value) {
  static_assert(sizeof(Enum) == sizeof(int));
  int number = 0;
  std::memcpy(&number, &value, sizeof(number));
  return number;
}

// A chain of work requests, by its length and its first request.
struct Chain {
  // Ends a chain that a bug has made circular.
  static constexpr uint32_t kMaxRequests = 1 << 20;

  static int OpcodeOf(const ibv_send_wr& request) {
    return NumberIn(request.opcode);
  }
  static int OpcodeOf(const ibv_recv_wr& /*request*/) { return 0; }

  template <typename Request>
  static Chain Of(const Request* request) {
    Chain chain;
    if (request == nullptr) return chain;
    chain.opcode = OpcodeOf(*request);
    if (request->num_sge > 0 && request->sg_list != nullptr) {
      chain.bytes = request->sg_list->length;
    }
    chain.requests = 1;
    while ((request = request->next) != nullptr &&
           chain.requests < kMaxRequests) {
      ++chain.requests;
    }
    return chain;
  }

  uint32_t bytes = 0;  // Of the first scatter entry.
  uint32_t requests = 0;
  int opcode = 0;
};

// None of these three allocates.
void DescribeChain(Verb verb, Chain chain, Arguments& out);
// Leaves out what `wc` does not define.
void DescribeCompletion(const ibv_wc& wc, Arguments& out);
void DescribeEvent(const ibv_async_event& event, Arguments& out);

template <Verb>
struct Of {};

// Describe adds the arguments that are not objects, before the call.
template <Verb kVerb, typename... Parameters>
void Describe(Of<kVerb>, Arguments&, Parameters...) {}
void Describe(Of<Verb::kQueryPort>, Arguments& out, ibv_context*, uint8_t port,
              ibv_port_attr*);
void Describe(Of<Verb::kQueryGid>, Arguments& out, ibv_context*, uint8_t port,
              int index, ibv_gid*);
void Describe(Of<Verb::kQueryGidEx>, Arguments& out, ibv_context*,
              uint32_t port, uint32_t index, ibv_gid_entry*, uint32_t);
void Describe(Of<Verb::kAckAsyncEvent>, Arguments& out, ibv_async_event* event);
void Describe(Of<Verb::kRegMr>, Arguments& out, ibv_pd*, void*, size_t length,
              int access);
void Describe(Of<Verb::kRegMrIova2>, Arguments& out, ibv_pd*, void*,
              size_t length, uint64_t, unsigned int access);
void Describe(Of<Verb::kRegDmabufMr>, Arguments& out, ibv_pd*, uint64_t,
              size_t length, uint64_t, int, int access);
void Describe(Of<Verb::kReregMr>, Arguments& out, ibv_mr*, int flags, ibv_pd*,
              void*, size_t length, int access);
void Describe(Of<Verb::kAllocMw>, Arguments& out, ibv_pd*, ibv_mw_type type);
void Describe(Of<Verb::kCreateCq>, Arguments& out, ibv_context*, int cqe, void*,
              ibv_comp_channel*, int comp_vector);
void Describe(Of<Verb::kCreateCqEx>, Arguments& out, ibv_context*,
              ibv_cq_init_attr_ex* attr);
void Describe(Of<Verb::kResizeCq>, Arguments& out, ibv_cq*, int cqe);
void Describe(Of<Verb::kAckCqEvents>, Arguments& out, ibv_cq*,
              unsigned int count);
void Describe(Of<Verb::kCreateSrq>, Arguments& out, ibv_pd*,
              ibv_srq_init_attr* attr);
void Describe(Of<Verb::kCreateSrqEx>, Arguments& out, ibv_context*,
              ibv_srq_init_attr_ex* attr);
void Describe(Of<Verb::kModifySrq>, Arguments& out, ibv_srq*,
              ibv_srq_attr* attr, int mask);
void Describe(Of<Verb::kCreateQp>, Arguments& out, ibv_pd*,
              ibv_qp_init_attr* attr);
void Describe(Of<Verb::kCreateQpEx>, Arguments& out, ibv_context*,
              ibv_qp_init_attr_ex* attr);
void Describe(Of<Verb::kModifyQp>, Arguments& out, ibv_qp*, ibv_qp_attr* attr,
              int mask);
void Describe(Of<Verb::kCreateAh>, Arguments& out, ibv_pd*, ibv_ah_attr* attr);
void Describe(Of<Verb::kAttachMcast>, Arguments& out, ibv_qp*,
              const ibv_gid* gid, uint16_t lid);
void Describe(Of<Verb::kDetachMcast>, Arguments& out, ibv_qp*,
              const ibv_gid* gid, uint16_t lid);
void Describe(Of<Verb::kPostSend>, Arguments& out, ibv_qp*, ibv_send_wr* wr,
              ibv_send_wr**);
void Describe(Of<Verb::kWrComplete>, Arguments& out, ibv_qp*, ibv_send_wr* wr);
void Describe(Of<Verb::kPostRecv>, Arguments& out, ibv_qp*, ibv_recv_wr* wr,
              ibv_recv_wr**);
void Describe(Of<Verb::kPostSrqRecv>, Arguments& out, ibv_srq*, ibv_recv_wr* wr,
              ibv_recv_wr**);

// DescribeOutputs adds what a successful call wrote through its parameters.
template <Verb kVerb, typename... Parameters>
void DescribeOutputs(Of<kVerb>, Arguments&, Parameters...) {}
void DescribeOutputs(Of<Verb::kOpenDevice>, Arguments& out, ibv_device* device);
void DescribeOutputs(Of<Verb::kQueryDevice>, Arguments& out, ibv_context*,
                     ibv_device_attr* attr);
void DescribeOutputs(Of<Verb::kQueryDeviceEx>, Arguments& out, ibv_context*,
                     const ibv_query_device_ex_input*,
                     ibv_device_attr_ex* attr);
void DescribeOutputs(Of<Verb::kQueryPort>, Arguments& out, ibv_context*,
                     uint8_t, ibv_port_attr* attr);
void DescribeOutputs(Of<Verb::kQueryQp>, Arguments& out, ibv_qp*,
                     ibv_qp_attr* attr, int mask, ibv_qp_init_attr*);
void DescribeOutputs(Of<Verb::kGetCqEvent>, Arguments& out, ibv_comp_channel*,
                     ibv_cq** cq, void**);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_DESCRIBE_H_
