// Fault plans, and a backend that injects one over any other. It needs no
// simulator, so a staging build can link it and run on hardware.
#ifndef FAULTLINE_FAULTS_FAULTS_H_
#define FAULTLINE_FAULTS_FAULTS_H_

#include <memory>
#include <string>
#include <vector>

#include "../transport/platform/backend.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "plan/format.h"  // IWYU pragma: export
#include "plan/parse.h"   // IWYU pragma: export
#include "plan/plan.h"    // IWYU pragma: export

namespace faultline::faults {

struct FaultInjectorOptions {
  // The name by which a rule's host= selects this process.
  std::string host = "host0";
};

// Any thread may call. It must see every verbs object from its creation, and
// outlive it. The plan's times count from Create, by the platform's clock.
class FaultInjector {
 public:
  // Refuses a plan that needs the simulator. `below` must outlive the injector.
  static absl::StatusOr<FaultInjector> Create(
      Backend below, Plan plan, const FaultInjectorOptions& options = {});
  FaultInjector(FaultInjector&&) noexcept;
  FaultInjector& operator=(FaultInjector&&) noexcept;
  ~FaultInjector();

  // `below`, with the faults in front of its verbs.
  Backend backend() const;

  // A fault point in your own code: whether `point name=NAME -> fail` hits it.
  // It waits under `delay` and `hang`.
  [[nodiscard]] bool Point(absl::string_view name);

  // No rule fires from now on. Hung and delayed calls go on, and completions
  // that were held back come out.
  void Stop();

  // A message for each rule that had to fire, and so far has not.
  std::vector<std::string> UnfiredRules() const;
  // A message for each `expect` that has not been met.
  std::vector<std::string> UnmetExpectations() const;

 private:
  struct State;
  explicit FaultInjector(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_FAULTS_H_
