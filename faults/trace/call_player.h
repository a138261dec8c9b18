// Makes recorded calls again, on a simulated NIC.
#ifndef FAULTLINE_FAULTS_TRACE_CALL_PLAYER_H_
#define FAULTLINE_FAULTS_TRACE_CALL_PLAYER_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "faults/trace/recording.h"
#include "faults/trace/replay_device.h"
#include "verbs_sim/world.h"

namespace faultline::faults {

// Holds the simulated twin of each recorded object. Everything that it is given
// must outlive it.
class CallPlayer {
 public:
  // Every address in the trace is taken to lead to `peer`.
  CallPlayer(const Recording& recording, const ReplayDevice& replay_device,
             sim::Host& peer);
  CallPlayer(const CallPlayer&) = delete;
  CallPlayer& operator=(const CallPlayer&) = delete;
  ~CallPlayer();

  // Returns 0 or the errno. Returns nothing for a call that it cannot make: one
  // that needs traffic, or an object that the trace does not show being made.
  std::optional<int> Play(const RecordedCall& call, sim::Host& host);
  // Does to a QP what a failed request would have.
  void FailQp(const RecordedObject& qp, sim::Host& host);

 private:
  class OneCall;

  const Recording& recording_;
  const ReplayDevice& replay_device_;
  sim::Host& peer_;
  std::vector<void*> twins_;  // By RecordedObject::index.
  // Address space for every region; no page of it is touched.
  void* memory_ = nullptr;
  size_t memory_bytes_ = 0;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_CALL_PLAYER_H_
