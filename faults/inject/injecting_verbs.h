// The table layer that injects faults into calls, completions and events.
#ifndef FAULTLINE_FAULTS_INJECT_INJECTING_VERBS_H_
#define FAULTLINE_FAULTS_INJECT_INJECTING_VERBS_H_

#include <functional>
#include <memory>
#include <string>

#include "faults/inject/injector.h"
#include "transport/platform/backend.h"
#include "transport/verbs/verbs.h"

namespace faultline::faults {

struct LayerOptions {
  PartyName party = {};
  // The host that an address leads to, for peer=. By default, the destination
  // GID as an IP address, or else the LID in decimal.
  std::function<std::string(const ibv_ah_attr&)> peer_of = {};
  // Told when the plan becomes, or stops being, the reason that an object is
  // alive: its destroy was refused for good, hung or ignored. Such an object is
  // no leak, and nor is anything that it holds.
  std::function<void(const void* handle, bool suppressed)> suppress_leak = {};
  // Told when the plan fails a destroy, even once.
  std::function<void(const void* handle)> on_refused_destroy = {};
};

// Any thread may call. It must see every object from its creation.
class InjectingVerbs : public ForwardingVerbs {
 public:
  // `injector` and both parts of `below` must outlive the layer. The platform
  // serves only for waiting.
  static std::unique_ptr<InjectingVerbs> Create(
      Injector& injector, Backend below, const LayerOptions& options = {});

  virtual Party party() const = 0;

  // Whether the plan is the reason that this object is still alive, or would
  // refuse for good to destroy it.
  virtual bool SuppressesLeak(const void* handle) = 0;

 protected:
  using ForwardingVerbs::ForwardingVerbs;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_INJECTING_VERBS_H_
