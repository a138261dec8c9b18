// What the transport must never do in a cell, whatever the scenario.
#ifndef FAULTLINE_TESTS_MATRICES_WITNESS_H_
#define FAULTLINE_TESTS_MATRICES_WITNESS_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "faults/testing/cell.h"
#include "transport/transport.h"
#include "verbs_sim/world.h"

namespace faultline::matrices {

// Longer than any step takes, and shorter than any timeout that could end it.
inline constexpr absl::Duration kPrompt = absl::Milliseconds(20);

// Whether no fault has fired in the running cell. False outside every cell.
bool IsUndisturbed();

// Watches every host's verbs and log, and fails the cell if the transport
//   - goes on setting up a QP after a step has failed;
//   - destroys a connected QP without stopping it, or with no fault to excuse
//     that, before its flush;
//   - fails for one refused call, and names that call nowhere;
//   - leaves a descriptor open.
class Witness {
 public:
  struct Move {
    uint32_t qp_number;
    ibv_qp_attr attr;
  };

  // Make it in the scenario's body, with Cell::Make.
  Witness(sim::World& world, faults::Cell& cell);

  // `options`, with hooks that report here.
  ContextOptions Hooked(ContextOptions options);
  // As Cell::Ok, for a status that the transport gave.
  bool Ok(const absl::Status& status);
  // Every move to RTR or RTS that the host has asked for.
  const std::vector<Move>& moves(const std::string& host) {
    return moves_[host];
  }

 private:
  class Spy;

  void CheckTheCauseIsNamed();
  void CheckDescriptors();

  sim::World& world_;
  faults::Cell& cell_;
  std::map<std::string, std::vector<Move>> moves_;
  std::string said_;
  bool failed_ = false;
};

}  // namespace faultline::matrices

#endif  // FAULTLINE_TESTS_MATRICES_WITNESS_H_
