// The libibverbs of `faultline run --hardware`: the same ABI and layers, over
// the real library.
//
// The objects are the provider's own, and the ABI aims their function pointers
// at TableFor. So whatever the real library or a provider calls on its own
// behalf arrives there too, and is sent straight back to the provider.
#include "transport/verbs/hardware.h"

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "absl/container/node_hash_map.h"
#include "tools/dropin/client.h"
#include "tools/dropin/reports.h"
#include "transport/verbs/hardware_extended.h"
#include "transport/verbs/verb.h"
#include "verbs_sim/abi/table.h"

namespace faultline {
namespace {

// Copies of objects as their provider made them.
template <typename Object>
class Originals {
 public:
  void Save(const void* handle, const Object& object) {
    const std::unique_lock lock(mutex_);
    objects_[handle] = object;
  }
  const Object& Of(const void* handle) const {
    const std::shared_lock lock(mutex_);
    return objects_.at(handle);
  }

 private:
  mutable std::shared_mutex mutex_;
  absl::node_hash_map<const void*, Object> objects_;
};

// The hardware table reaches these verbs through the pointers that the ABI has
// replaced. This one uses the originals.
class ProviderVerbs final : public ForwardingVerbs {
 public:
  explicit ProviderVerbs(std::unique_ptr<Verbs> hardware)
      : ForwardingVerbs(*hardware), hardware_(std::move(hardware)) {}

  ibv_context* OpenDevice(ibv_device* device) override {
    ibv_context* context = below().OpenDevice(device);
    if (context == nullptr) return nullptr;
    // An older library's verbs_context lacks the first members.
    verbs_context original = {.context = *context};
#define FAULTLINE_SAVE(op) \
  if (auto* extended = verbs_get_ctx_op(context, op)) original.op = extended->op
    FAULTLINE_SAVE(query_port);
    FAULTLINE_SAVE(query_device_ex);
    FAULTLINE_SAVE(query_rt_values);
    FAULTLINE_SAVE(create_cq_ex);
    FAULTLINE_SAVE(create_qp_ex);
    FAULTLINE_SAVE(create_srq_ex);
#undef FAULTLINE_SAVE
    contexts_.Save(context, original);
    return context;
  }

  int QueryPort(ibv_context* context, uint8_t port,
                ibv_port_attr* attr) override {
    return Try(Verb::kQueryPort, Extended(context).query_port, context, port,
               attr, sizeof(*attr));
  }
  int QueryDeviceEx(ibv_context* context,
                    const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* attr) override {
    return Try(Verb::kQueryDeviceEx, Extended(context).query_device_ex, context,
               input, attr, sizeof(*attr));
  }
  int QueryRtValuesEx(ibv_context* context, ibv_values_ex* values) override {
    return Try(Verb::kQueryRtValuesEx, Extended(context).query_rt_values,
               context, values);
  }
  ibv_cq_ex* CreateCqEx(ibv_context* context,
                        ibv_cq_init_attr_ex* attr) override {
    ibv_cq_ex* cq =
        Try(Verb::kCreateCqEx, Extended(context).create_cq_ex, context, attr);
    if (cq != nullptr) cqs_.Save(cq, *cq);
    return cq;
  }
  ibv_qp* CreateQpEx(ibv_context* context, ibv_qp_init_attr_ex* attr) override {
    return Try(Verb::kCreateQpEx, Extended(context).create_qp_ex, context,
               attr);
  }
  ibv_srq* CreateSrqEx(ibv_context* context,
                       ibv_srq_init_attr_ex* attr) override {
    return Try(Verb::kCreateSrqEx, Extended(context).create_srq_ex, context,
               attr);
  }

  ibv_mw* AllocMw(ibv_pd* pd, ibv_mw_type type) override {
    return Try(Verb::kAllocMw, Ops(pd).alloc_mw, pd, type);
  }
  int BindMw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) override {
    return Ops(qp).bind_mw(qp, mw, bind);
  }
  int DeallocMw(ibv_mw* mw) override { return Ops(mw).dealloc_mw(mw); }
  int PollCq(ibv_cq* cq, int max_entries, ibv_wc* wc) override {
    return Ops(cq).poll_cq(cq, max_entries, wc);
  }
  int StartPoll(ibv_cq_ex* cq, ibv_wc* wc, WcTimes* times) override {
    return internal::PollThroughReaders(cq, cqs_.Of(cq), wc, times);
  }
  int ReqNotifyCq(ibv_cq* cq, int solicited_only) override {
    return Ops(cq).req_notify_cq(cq, solicited_only);
  }
  int PostSrqRecv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad) override {
    return Ops(srq).post_srq_recv(srq, wr, bad);
  }
  int PostRecv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad) override {
    return Ops(qp).post_recv(qp, wr, bad);
  }
  int PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad) override {
    return Ops(qp).post_send(qp, wr, bad);
  }
  // Not through the provider's builders, which mlx5 rewrites as it goes.
  int WrComplete(ibv_qp* qp, ibv_send_wr* wr) override {
    ibv_send_wr* bad = nullptr;
    return PostSend(qp, wr, &bad);
  }

 private:
  template <typename Result, typename... Parameters, typename... Arguments>
  static Result Try(Verb verb, Result (*function)(Parameters...),
                    Arguments... arguments) {
    return function == nullptr ? FailedResult<Result>(verb, EOPNOTSUPP)
                               : function(arguments...);
  }

  const verbs_context& Extended(const ibv_context* context) const {
    return contexts_.Of(context);
  }
  template <typename Object>
  const ibv_context_ops& Ops(const Object* object) const {
    return Extended(object->context).context.ops;
  }

  std::unique_ptr<Verbs> hardware_;
  Originals<verbs_context> contexts_;
  Originals<ibv_cq_ex> cqs_;
};

// Set while this thread is inside the real library.
thread_local Verbs* inside_provider = nullptr;

class Entrance final : public Verbs {
 public:
  explicit Entrance(std::unique_ptr<Verbs> hardware)
      : provider_(std::move(hardware)) {}

#define FAULTLINE_ENTER(Method, name, family, convention, Result, params, \
                        args)                                             \
  Result Method params override {                                         \
    const Visit visit(provider_);                                         \
    return provider_.Method args;                                         \
  }
  FAULTLINE_VERB_LIST(FAULTLINE_ENTER)
#undef FAULTLINE_ENTER

 private:
  struct Visit {
    explicit Visit(Verbs& provider) { inside_provider = &provider; }
    ~Visit() { inside_provider = nullptr; }
  };

  ProviderVerbs provider_;
};

}  // namespace

absl::StatusOr<dropin::Nic> dropin::OpenNic(
    sim::remote::RunnerConnection& /*connection*/) {
  absl::StatusOr<std::unique_ptr<Verbs>> hardware =
      internal::LoadLibibverbs(kRealLibrary);
  if (!hardware.ok()) return hardware.status();
  return Nic{.verbs = new Entrance(*std::move(hardware)),
             .target = faults::Target::kHardware};
}

Verbs& abi::TableFor(const void* /*handle*/) {
  return inside_provider != nullptr ? *inside_provider
                                    : dropin::Client::Table();
}

}  // namespace faultline
