// Plays one host's part of a workload, from Open to Close.
#ifndef FAULTLINE_TESTS_WORKLOADS_PLAYER_H_
#define FAULTLINE_TESTS_WORKLOADS_PLAYER_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "tests/workloads/issuer.h"
#include "tests/workloads/links.h"
#include "tests/workloads/regions.h"
#include "tests/workloads/stage.h"

namespace faultline::workloads {

// Every host of the stage needs a player, on a task or thread of its own.
class Player {
 public:
  Player(Stage& stage, int host);

  void Play();

 private:
  enum class Place : uint8_t { kScript, kCallback };

  void Open();
  void Take(const Step& step, Place place);
  void TakeNested(const Step& step);
  void Operate(const Step& step, Place place);
  void EndKeys(const Step& step, Place place);
  void Post(const Step& step);
  void Busy(absl::Duration duration);
  void BadClients(const Step& step);
  void CloseContext(absl::Duration timeout);
  void DestroyContext();
  void KeepPace(Pace pace, absl::FunctionRef<bool()> ended);
  void AwaitReply(const Step& step, Place place, const Call* call);

  Stage& stage_;
  const int host_;
  Seat& seat_;
  Links links_;
  Regions regions_;
  Issuer issuer_;
  absl::Status close_status_;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_PLAYER_H_
