// The verbs table of a client process: the simulator in `faultline run`.
#ifndef FAULTLINE_VERBS_SIM_REMOTE_REMOTE_VERBS_H_
#define FAULTLINE_VERBS_SIM_REMOTE_REMOTE_VERBS_H_

#include <infiniband/verbs.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "transport/verbs/verb.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/remote/connection.h"
#include "verbs_sim/remote/mirrors.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::sim::remote {

// Every verb is one round trip, but for a poll that finds nothing.
class RemoteVerbs final : public Verbs {
 public:
  // `connection` must outlive the table, and have joined before each call.
  explicit RemoteVerbs(RunnerConnection& connection)
      : connection_(connection) {}

#define FAULTLINE_DECLARE(Method, name, family, convention, Result, params, \
                          args)                                             \
  Result Method params override;
  FAULTLINE_VERB_LIST(FAULTLINE_DECLARE)
#undef FAULTLINE_DECLARE

  Mirrors& mirrors() { return mirrors_; }

 private:
  // An argument that the verb reads or writes in place, and that holds no
  // pointer. A T that is const is not copied back.
  template <typename T>
  class InOut {
   public:
    InOut(RemoteCall& call, T* values, size_t count = 1)
        : values_(values), count_(count), lent_(call.Lend(values, count)) {}
    InOut(const InOut&) = delete;
    InOut& operator=(const InOut&) = delete;
    ~InOut() {
      if constexpr (!std::is_const_v<T>) {
        if (lent_.here != nullptr) {
          std::memcpy(values_, lent_.here, count_ * sizeof(T));
        }
      }
    }
    T* there() const { return lent_.there; }

   private:
    T* values_;
    size_t count_;
    RemoteCall::Lent<std::remove_const_t<T>> lent_;
  };

  // Sends `verb` about `handle`.
  template <typename Result = int, typename Handle, typename... Rest>
  Result Ask(RemoteCall& call, Verb verb, Handle* handle, Rest... rest) {
    const auto result = call.Send<Result>(Service::kVerbs, verb,
                                          mirrors_.Remote(handle), rest...);
    // As libibverbs does. An error would hide a common bug of error paths.
    if (handle == nullptr) std::raise(SIGSEGV);
    return result;
  }

  // Sends a verb that makes a T, and returns its mirror.
  template <typename T, typename Handle, typename... Rest>
  T* Make(RemoteCall& call, Verb verb, Handle* handle, Rest... rest) {
    T* remote = Ask<T*>(call, verb, handle, rest...);
    if (remote == nullptr) return nullptr;
    Mirror& mirror = mirrors_.Add(
        remote, *reinterpret_cast<const T*>(&call.answer().object));
    T* made = static_cast<T*>(mirror.handle);
    if constexpr (std::is_same_v<T, ibv_cq>) {
      mirror.cq_flag = static_cast<uint32_t>(call.answer().extra);
    }
    Localize(*made);
    return made;
  }

  // Turns the simulator's pointers into this process's.
  template <typename T>
  void Localize(T& object) const {
    const auto localize = [this](auto*& p) { p = mirrors_.Local(p); };
    if constexpr (requires { object.device; }) localize(object.device);
    if constexpr (requires { object.context; }) localize(object.context);
    if constexpr (requires { object.pd; }) localize(object.pd);
    if constexpr (requires { object.channel; }) localize(object.channel);
    if constexpr (requires { object.srq; }) localize(object.srq);
    if constexpr (requires { object.send_cq; }) {
      localize(object.send_cq);
      localize(object.recv_cq);
    }
  }

  int Destroy(Verb verb, void* handle);
  template <typename Attr>
  ibv_qp* MakeQp(Verb verb, void* parent, Attr* attr);
  template <typename Request>
  int Post(Verb verb, void* queue, Request* chain, Request** bad);
  void Translate(const ibv_qp* qp, ibv_send_wr& request) const;
  bool IsEmpty(const void* cq);
  void CountEvents(const void* handle, int64_t change);

  RunnerConnection& connection_;
  Mirrors mirrors_;
};

}  // namespace faultline::sim::remote

#endif  // FAULTLINE_VERBS_SIM_REMOTE_REMOTE_VERBS_H_
