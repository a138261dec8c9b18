// The arguments of any verb, reduced to those that faults care about.
#ifndef FAULTLINE_FAULTS_INJECT_CALL_H_
#define FAULTLINE_FAULTS_INJECT_CALL_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "faults/plan/plan.h"
#include "transport/verbs/verb.h"

namespace faultline::faults {

template <typename T, typename... Choices>
inline constexpr bool kIsOneOf = (std::is_same_v<T, Choices> || ...);

template <typename T>
inline constexpr bool kIsHandle =
    kIsOneOf<T, ibv_context*, ibv_pd*, ibv_mr*, ibv_mw*, ibv_comp_channel*,
             ibv_cq*, ibv_cq_ex*, ibv_srq*, ibv_qp*, ibv_ah*>;

// A caller's value, which may be outside its enumeration.
template <typename Enum>
int NumberOf(const Enum& value) {
  static_assert(sizeof(Enum) == sizeof(int));
  int number = 0;
  std::memcpy(&number, &value, sizeof(number));
  return number;
}

// Handles are only compared, never followed, since they may be wild.
using Handles = std::array<void*, 5>;

// Longer than any queue. A chain that loops must not hang the injector.
inline constexpr int kLongestChain = 1 << 20;

struct Call {
  void* subject() const { return handles[0]; }

  void AddHandle(void* handle) {
    if (handle != nullptr) handles[handle_count++] = handle;
  }

  // Takes what matters from one argument.
  template <typename Arg>
  void Read([[maybe_unused]] Arg arg) {
    if constexpr (kIsHandle<Arg>) {
      AddHandle(arg);
    } else if constexpr (std::is_same_v<Arg, ibv_device*>) {
      device = arg;
    } else if constexpr (std::is_same_v<Arg, ibv_send_wr*>) {
      sends = arg;
    } else if constexpr (std::is_same_v<Arg, ibv_recv_wr*>) {
      receives = arg;
    } else if constexpr (std::is_same_v<Arg, ibv_ah_attr*>) {
      address = arg;
      if (arg != nullptr) port = arg->port_num;
    } else if constexpr (kIsOneOf<Arg, ibv_qp_init_attr*, ibv_qp_init_attr_ex*,
                                  ibv_cq_init_attr_ex*,
                                  ibv_srq_init_attr_ex*>) {
      if (arg != nullptr && verb != Verb::kQueryQp) ReadInitAttr(*arg);
    }
  }

  template <typename Attr>
  void ReadInitAttr(const Attr& attr) {
    if constexpr (requires { attr.pd; }) AddHandle(attr.pd);
    if constexpr (requires { attr.channel; }) AddHandle(attr.channel);
    if constexpr (requires { attr.qp_type; }) {
      AddHandle(attr.send_cq);
      AddHandle(attr.recv_cq);
      AddHandle(attr.srq);
      qp_type = NumberOf(attr.qp_type);
      signals_all = attr.sq_sig_all != 0;
      send_cq = attr.send_cq;
      recv_cq = attr.recv_cq;
    }
  }

  void ReadTransition(const ibv_qp_attr* attr, int mask) {
    if (attr == nullptr) return;
    const int state = NumberOf(attr->qp_state);
    if ((mask & IBV_QP_STATE) != 0 && state >= 0 && state <= IBV_QPS_ERR) {
      to = state;
    }
    if ((mask & IBV_QP_PORT) != 0) port = attr->port_num;
    if ((mask & IBV_QP_AV) != 0) address = &attr->ah_attr;
  }

  Verb verb{};
  Handles handles = {};  // What it acts on, or what a new object will hold.
  size_t handle_count = 0;
  const ibv_device* device = nullptr;
  int port = kAny;
  int to = kAny;
  int qp_type = kAny;
  bool signals_all = false;
  const void* send_cq = nullptr;
  const void* recv_cq = nullptr;
  const ibv_ah_attr* address = nullptr;
  const ibv_send_wr* sends = nullptr;
  const ibv_recv_wr* receives = nullptr;
};

template <Verb kVerb, typename... Args>
Call CallOf(Args... args) {
  Call call;
  call.verb = kVerb;
  (call.Read(args), ...);
  [[maybe_unused]] const std::tuple<Args...> all(args...);
  if constexpr (kVerb == Verb::kModifyQp) {
    call.ReadTransition(std::get<1>(all), std::get<2>(all));
  } else if constexpr (kVerb == Verb::kQueryPort || kVerb == Verb::kQueryGid ||
                       kVerb == Verb::kQueryGidEx ||
                       kVerb == Verb::kQueryPkey) {
    call.port = static_cast<int>(std::get<1>(all));
  }
  return call;
}

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_CALL_H_
