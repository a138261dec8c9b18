// The fault points of the simulated bootstrap network.
#ifndef FAULTLINE_VERBS_SIM_OS_BOOTSTRAP_FAULTS_H_
#define FAULTLINE_VERBS_SIM_OS_BOOTSTRAP_FAULTS_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace faultline::sim {

enum class BootstrapKind : uint8_t {
  kConnect,  // A Connect.
  kRequest,  // A Write by the side that connected.
  kReply,    // A Write by the side that accepted.
};

struct BootstrapStep {
  BootstrapKind kind;
  absl::string_view host;  // Who connects or writes.
  absl::string_view peer;
};

struct BootstrapFate {
  enum Action : uint8_t {
    kPass,
    // The step is lost and the stream ends: each side reads what was already
    // on its way, then the end of the stream.
    kCut,
    // As kCut, but the sender gets kUnavailable, as from a reset.
    kRefuse,
  };
  Action action = kPass;
  // Before the action. Holds back what follows on the stream.
  absl::Duration delay;
};

class BootstrapFaults {
 public:
  virtual ~BootstrapFaults() = default;

  // Must not wait.
  virtual BootstrapFate Decide(const BootstrapStep& step) = 0;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_OS_BOOTSTRAP_FAULTS_H_
