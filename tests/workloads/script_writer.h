// Writes the hosts' scripts, one move at a time. A move is a few steps that
// belong together, such as a send on one host and its receive on another.
#ifndef FAULTLINE_TESTS_WORKLOADS_SCRIPT_WRITER_H_
#define FAULTLINE_TESTS_WORKLOADS_SCRIPT_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/time/time.h"
#include "tests/workloads/choices.h"
#include "tests/workloads/features.h"
#include "tests/workloads/workload.h"

namespace faultline::workloads {

class ScriptWriter {
 public:
  // `edges` are sizes around which the device behaves differently. The
  // workload must have its hosts and links.
  ScriptWriter(Choices& choices, const Features& features,
               std::vector<size_t> edges, Workload& workload);

  void WriteMove();

 private:
  // One direction of a link.
  struct Route {
    int link;
    int from;
    int to;
  };
  using Move = void (ScriptWriter::*)(Route);

  // Whether to use a feature this time.
  bool Uses(Feature feature, uint32_t one_in);
  Route DrawRoute();
  size_t DrawSize(Route route);
  absl::Duration DrawDuration();
  int DrawRegionOf(int host);
  uint64_t NewTag();
  // A step with the options that every operation has.
  Step DrawOperation(Action action, int host, int link);
  void MaybeInject(Step& step, Route route);
  Step DrawReceive(const Step& send, Route route);
  Step DrawAccess(Action action, Route route);
  // Appends to the script, or to the callback of its last step.
  void Write(int host, Step step);
  void WriteEverywhere(const Step& step);
  void WriteFault(int host, int link, Fault fault);

  void Message(Route route);
  void ActiveMessage(Route route);
  void Signal(Route route);
  void Transfer(Route route);
  void Atomic(Route route);
  void Flush(Route route);
  void Cancel(Route route);
  void Post(Route route);
  void Revoke(Route route);
  void CloseEndpoint(Route route);
  void CloseContext(Route route);
  void Pause(Route route);
  void Busy(Route route);
  void BadClients(Route route);
  void Collective(Route route);
  void BreakConnection(Route route);
  void DisturbFabric(Route route);
  void DisturbCompletions(Route route);
  void StickQps(Route route);

  Choices& choices_;
  const Features& features_;
  const std::vector<size_t> edges_;
  Workload& workload_;
  std::vector<Move> moves_;
  // Most moves follow the one before, so that they meet on one endpoint.
  Route last_route_;
  uint64_t tags_ = 0;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_SCRIPT_WRITER_H_
