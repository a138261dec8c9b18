#include "tools/dropin/stepping_verbs.h"

#include <string_view>
#include <type_traits>

#include "transport/verbs/verb.h"
#include "transport/verbs/verb_traits.h"
#include "verbs_sim/remote/hypercall.h"

namespace faultline::dropin {
namespace {

using sim::remote::HypercallOp;
using sim::remote::SharedState;

void Step(HypercallOp op, absl::string_view call) {
  sim::remote::Hypercall(op, std::string_view(call.data(), call.size()));
}

constexpr HypercallOp StepBefore(Verb family) {
  if (family == Verb::kPollCq) return HypercallOp::kBeforePoll;
  if (internal::TraitsOf(family).role == internal::VerbRole::kQuery ||
      family == Verb::kReqNotifyCq) {
    return HypercallOp::kBeforeQuery;
  }
  return internal::IsDataPath(family) || family == Verb::kAckCqEvents
             ? HypercallOp::kBeforeData
             : HypercallOp::kBeforeControl;
}

class SteppingVerbs final : public Verbs {
 public:
  SteppingVerbs(Verbs& below, SharedState& shared)
      : below_(below), shared_(shared) {}

#define FAULTLINE_STEP(Method, name, family, convention, Result, params, args) \
  Result Method params override {                                              \
    return Around(Verb::k##Method, [&] { return below_.Method args; });        \
  }
  FAULTLINE_VERB_LIST(FAULTLINE_STEP)
#undef FAULTLINE_STEP

 private:
  template <typename Call>
  std::invoke_result_t<Call> Around(Verb verb, Call call) {
    const Verb family = InfoOf(verb).family;
    const absl::string_view name = InfoOf(family).name;
    if (family != Verb::kPollCq ||
        (shared_.free_polls == 0 &&
         !shared_.next_poll_is_free.exchange(false))) {
      Step(StepBefore(family), name);
    }
    if constexpr (std::is_void_v<std::invoke_result_t<Call>>) {
      call();
      if (shared_.wants_steps_after) Step(HypercallOp::kAfter, name);
    } else {
      const auto result = call();
      bool empty = false;
      if constexpr (std::is_same_v<decltype(result), const int>) {
        empty = family == Verb::kPollCq &&
                result == (verb == Verb::kPollCq ? 0 : ENOENT);
      }
      if (shared_.wants_steps_after && !empty) Step(HypercallOp::kAfter, name);
      return result;
    }
  }

  Verbs& below_;
  SharedState& shared_;
};

}  // namespace

std::unique_ptr<Verbs> NewSteppingVerbs(Verbs& below, SharedState& shared) {
  return std::make_unique<SteppingVerbs>(below, shared);
}

void StepAtCmCall(const SharedState& shared, absl::string_view call,
                  bool after) {
  if (after) {
    if (shared.wants_steps_after) Step(HypercallOp::kAfter, call);
  } else if (shared.deterministic) {
    Step(call == "rdma_get_cm_event" ? HypercallOp::kBeforeQuery
                                     : HypercallOp::kBeforeControl,
         call);
  }
}

}  // namespace faultline::dropin
