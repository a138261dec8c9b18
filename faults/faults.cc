#include "faults/faults.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "faults/inject/fault_log.h"
#include "faults/inject/injecting_verbs.h"
#include "faults/inject/injector.h"

namespace faultline::faults {

struct FaultInjector::State {
  Platform* platform;
  std::unique_ptr<Injector> injector;
  std::unique_ptr<InjectingVerbs> verbs;
};

absl::StatusOr<FaultInjector> FaultInjector::Create(
    Backend below, Plan plan, const FaultInjectorOptions& options) {
  if (below.verbs == nullptr || below.platform == nullptr) {
    return absl::InvalidArgumentError(
        "the backend lacks its verbs or its platform");
  }
  const auto clock = [below, start = below.platform->Now()] {
    return below.platform->Now() - start;
  };
  absl::StatusOr<std::unique_ptr<Injector>> injector =
      Injector::Create(std::move(plan), {.clock = clock});
  if (!injector.ok()) return injector.status();
  std::unique_ptr<InjectingVerbs> verbs = InjectingVerbs::Create(
      **injector, below, {.party = {.host = options.host}});
  return FaultInjector(std::make_unique<State>(
      State{below.platform, *std::move(injector), std::move(verbs)}));
}

FaultInjector::FaultInjector(std::unique_ptr<State> state)
    : state_(std::move(state)) {}
FaultInjector::FaultInjector(FaultInjector&&) noexcept = default;
FaultInjector& FaultInjector::operator=(FaultInjector&&) noexcept = default;
FaultInjector::~FaultInjector() = default;

Backend FaultInjector::backend() const {
  return {state_->verbs.get(), state_->platform};
}

bool FaultInjector::Point(absl::string_view name) {
  return state_->injector->Point(state_->verbs->party(), *state_->platform,
                                 name);
}

void FaultInjector::Stop() { state_->injector->Stop(); }

std::vector<std::string> FaultInjector::UnfiredRules() const {
  return faults::UnfiredRules(state_->injector->plan(),
                              state_->injector->log());
}

std::vector<std::string> FaultInjector::UnmetExpectations() const {
  return faults::UnmetExpectations(state_->injector->plan(),
                                   state_->injector->log());
}

}  // namespace faultline::faults
