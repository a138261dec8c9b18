// Draws single steps: their sizes, tags, buffers and options.
#ifndef FAULTLINE_TESTS_WORKLOADS_STEP_DRAWER_H_
#define FAULTLINE_TESTS_WORKLOADS_STEP_DRAWER_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "tests/workloads/choices.h"
#include "tests/workloads/features.h"
#include "tests/workloads/workload.h"

namespace faultline::workloads {

// One direction of a link.
struct Route {
  int link;
  int from;
  int to;
};

class StepDrawer {
 public:
  // `edges` are sizes around which the device behaves differently.
  StepDrawer(Choices& choices, const Features& features,
             std::vector<size_t> edges, const Workload& workload)
      : choices_(choices),
        features_(features),
        edges_(std::move(edges)),
        workload_(workload) {}

  // Whether to use a feature this time.
  bool Uses(Feature feature, uint32_t one_in);
  size_t EagerLimit(Route route) const;
  size_t DrawSize(Route route);
  absl::Duration DrawDuration();
  int DrawRegionOf(int host);
  // A step with the options that every operation has.
  Step DrawOperation(Action action, int host, int link);
  void MaybeInject(Step& step, Route route);
  Step DrawSend(Route route);
  Step DrawReceive(const Step& send, Route route);
  // A one-sided operation.
  Step DrawAccess(Action action, Route route);

 private:
  uint64_t NewTag();

  Choices& choices_;
  const Features& features_;
  const std::vector<size_t> edges_;
  const Workload& workload_;
  uint64_t tags_ = 0;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_STEP_DRAWER_H_
