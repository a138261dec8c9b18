// What a trace says about the arguments and results of verbs. The row of a verb
// in verb_list.h names the arguments, and their types choose the overloads
// here.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_DESCRIBE_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_DESCRIBE_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <type_traits>

#include "absl/strings/string_view.h"
#include "transport/verbs/handle_kind.h"
#include "transport/verbs/recorder/record.h"
#include "transport/verbs/verb.h"
#include "transport/verbs/verb_traits.h"

namespace faultline::internal {

// Adds `parameter` under the name of its kind, if it is a verbs object.
template <typename T>
void AddIfObject(RecordFields& out, T parameter) {
  if constexpr (kIsHandle<T>) {
    out.AddObject(KindName(kKindOf<T>), kKindOf<T>, parameter);
  }
}

// A chain of work requests, by its length and its first request.
struct Chain {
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
           chain.requests < uint32_t{kLongestChain}) {
      ++chain.requests;
    }
    return chain;
  }

  uint32_t bytes = 0;  // Of the first scatter entry.
  uint32_t requests = 0;
  int opcode = 0;
};

// Neither allocates.
void DescribeChain(Verb verb, Chain chain, RecordFields& out);
// Leaves out what `wc` does not define.
void DescribeCompletion(const ibv_wc& wc, RecordFields& out);

// Each adds one struct, before the call. If it goes with a mask, `out` has that
// already.
void Describe(const ibv_async_event& event, RecordFields& out);
void Describe(const ibv_gid& destination, RecordFields& out);
void Describe(const ibv_cq_init_attr_ex& attr, RecordFields& out);
void Describe(const ibv_srq_init_attr& attr, RecordFields& out);
void Describe(const ibv_srq_init_attr_ex& attr, RecordFields& out);
void Describe(const ibv_srq_attr& attr, RecordFields& out);
void Describe(const ibv_qp_init_attr& attr, RecordFields& out);
void Describe(const ibv_qp_init_attr_ex& attr, RecordFields& out);
void Describe(const ibv_qp_attr& attr, RecordFields& out);
void Describe(const ibv_ah_attr& attr, RecordFields& out);

template <Verb kVerb, typename T>
void DescribeArgument(absl::string_view name, T argument, RecordFields& out) {
  if constexpr (kIsOneOf<T, ibv_send_wr*, ibv_recv_wr*>) {
    DescribeChain(kVerb, Chain::Of(argument), out);
  } else if constexpr (std::is_pointer_v<T>) {
    if (argument != nullptr) Describe(*argument, out);
  } else if constexpr (std::is_enum_v<T>) {
    out.Add(name, NumberIn(argument));
  } else {
    out.Add(name, static_cast<int64_t>(argument));
  }
}

// Each adds what a successful query wrote through one of its parameters.
template <typename T>
void DescribeOutput(T /*parameter*/, RecordFields& /*out*/) {}
void DescribeOutput(ibv_device_attr* attr, RecordFields& out);
void DescribeOutput(ibv_device_attr_ex* attr, RecordFields& out);
void DescribeOutput(ibv_port_attr* attr, RecordFields& out);
void DescribeOutput(ibv_cq** cq, RecordFields& out);

void DescribeOpenedDevice(RecordFields& out, const ibv_device* device);
void DescribeQueriedQp(RecordFields& out, ibv_qp* qp, const ibv_qp_attr* attr,
                       int mask, ibv_qp_init_attr* init_attr);

// After a call that succeeded.
template <Verb kVerb, typename... Parameters>
void DescribeResults(RecordFields& out, Parameters... parameters) {
  if constexpr (kVerb == Verb::kOpenDevice) {
    DescribeOpenedDevice(out, parameters...);
  } else if constexpr (kVerb == Verb::kQueryQp) {
    DescribeQueriedQp(out, parameters...);
  } else {
    (DescribeOutput(parameters, out), ...);
  }
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_DESCRIBE_H_
