// Makes recorded calls again, on a simulated NIC.
#ifndef FAULTLINE_FAULTS_TRACE_CALL_PLAYER_H_
#define FAULTLINE_FAULTS_TRACE_CALL_PLAYER_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "faults/trace/recording.h"
#include "faults/trace/replay_device.h"
#include "transport/verbs/handle_kind.h"
#include "transport/verbs/verb_traits.h"
#include "transport/verbs/verbs.h"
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
  // `key` is by default the name of the handle's kind.
  template <typename Handle>
  Handle Twin(
      absl::string_view key = internal::KindName(internal::kKindOf<Handle>));
  ibv_pd* pd();
  ibv_qp* qp();

  // A recorded number, cut to the size of the field that it came from.
  template <typename Integer = int>
  Integer Number(absl::string_view key) const {
    return static_cast<Integer>(call_->begin->Number(key));
  }
  template <typename Result>
  int Outcome(Result result);

  bool HasTwins();
  // For a verb that takes only objects and numbers, which the trace has under
  // their own names.
  template <typename Result, typename... Parameters>
  std::optional<int> PlayPlainly(Result (Verbs::*method)(Parameters...),
                                 internal::ArgumentNames names);
  std::optional<int> PlaySetUp();
  std::optional<int> PlayPost();
  int OpenDevice();
  int RegisterMemory();
  int CreateQp();
  int ModifyQp();
  ibv_gid RecordedGid() const;
  ibv_ah_attr Address();

  const Recording& recording_;
  const ReplayDevice& replay_device_;
  sim::Host& peer_;
  std::vector<void*> twins_;  // By RecordedObject::index.
  // Address space for every region; no page of it is touched.
  void* memory_ = nullptr;
  size_t memory_bytes_ = 0;

  // Of the call being played.
  const RecordedCall* call_ = nullptr;
  sim::Host* host_ = nullptr;
  Verbs* verbs_ = nullptr;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_CALL_PLAYER_H_
