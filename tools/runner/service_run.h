// The runner's side of the conductor: answers its questions, and judges the
// servers.
#ifndef FAULTLINE_TOOLS_RUNNER_SERVICE_RUN_H_
#define FAULTLINE_TOOLS_RUNNER_SERVICE_RUN_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tools/runner/conductor_protocol.h"
#include "tools/runner/pile_up.h"
#include "tools/runner/run.h"
#include "tools/runner/simulation.h"
#include "verbs_sim/remote/system.h"

namespace faultline::runner {

class ServiceRun {
 public:
  static bool IsNeededFor(const RunRequest& request);
  // The real time that one of its steps may spend only in waiting.
  static absl::Duration LongestWait(const RunRequest& request);

  // Both must outlive it. `outer_pid` is as in CommandRun.
  ServiceRun(const RunRequest& request, Simulation& simulation,
             std::function<pid_t(pid_t)> outer_pid);

  // The conductor's words, and the socket that it must inherit.
  absl::StatusOr<std::vector<std::string>> Prepare();
  sim::remote::Fd TakeConductorsEnd() { return std::move(conductors_end_); }

  // Readable when it has asked something. Answer does not wait.
  int fd() const { return socket_.get(); }
  void Answer();

  // Counts the phases that it has entered.
  uint64_t steps() const { return steps_; }
  // The statuses of the servers that ended before they were told to.
  const std::vector<int>& server_exits() const { return server_exits_; }
  // "in the health check"; empty while the first client runs.
  std::string DescribePhase() const;

 private:
  int32_t AnswerTo(const Question& question, std::string& rest);
  bool MustServe();
  void ReportUnhealthy(int status);
  bool Listens(size_t server, pid_t pid);
  int32_t TakeRestart(std::string& rest);
  bool IsServer(const std::string& host) const;
  bool HasFired(const std::function<bool(const faults::Rule&)>& is_wanted);
  Census CountObjects();

  const RunRequest& request_;
  Simulation& simulation_;
  const std::function<pid_t(pid_t)> outer_pid_;
  sim::remote::Fd socket_;
  sim::remote::Fd conductors_end_;
  ServicePhase phase_ = ServicePhase::kStarting;
  uint64_t steps_ = 0;
  std::vector<int> server_exits_;
  PileUp pile_up_;
};

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_SERVICE_RUN_H_
