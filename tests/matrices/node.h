// Contexts on simulated hosts, which one task directs.
#ifndef FAULTLINE_TESTS_MATRICES_NODE_H_
#define FAULTLINE_TESTS_MATRICES_NODE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "faults/plan/plan.h"
#include "transport/transport.h"
#include "verbs_sim/objects/object_info.h"
#include "verbs_sim/world.h"

namespace faultline::matrices {

// Two lanes with small pools, so that a cell is cheap.
ContextOptions TwoLaneOptions();

// Lets the world run until `condition` holds; false if `timeout` passes first.
bool Eventually(sim::World& world, const std::function<bool()>& condition,
                absl::Duration timeout = absl::Seconds(90));

// Whether the control plane must ride out a fault like this one.
bool ControlPlaneRidesOut(const faults::Rule& rule);

// A context with a task of its own, which makes progress, answers echoes, and
// runs what it is given. The methods are for a task of any host, or for none.
class Node {
 public:
  Node(sim::World& world, std::string host,
       ContextOptions options = TwoLaneOptions());
  ~Node();

  // Opens a new context, which listens at address().
  absl::Status Open();
  // If this succeeds, checks that the host has no verbs object left, and
  // destroys the context. If not, it can be called again.
  absl::Status Close();
  // Destroys the context without closing it first.
  void Destroy();
  // Closes, which must succeed, and ends the task.
  void Finish();

  // Both run `job` on the node's task, outside progress; Do waits for it.
  void Start(std::function<void(Context&)> job);
  void Do(const std::function<void(Context&)>& job);

  absl::StatusOr<Endpoint> Dial(const Node& peer);
  // Sends a message, and checks what comes back.
  absl::Status Echo(Endpoint endpoint);
  // Closes `endpoint` and returns how that went.
  absl::Status HangUp(Endpoint endpoint);
  // Closes every endpoint abruptly.
  void AbortEveryEndpoint();

  sim::Host& host() const { return host_; }
  std::string address() const { return host_.name() + ":7000"; }
  bool is_open() const { return context_ != nullptr && !closing_; }
  // Of the latest context.
  const ContextCounters& counters() const { return *counters_; }
  const std::vector<Endpoint>& accepted() const { return accepted_; }
  // Every change of an endpoint's state, in order.
  const std::vector<EndpointInfo>& changes() const { return changes_; }
  int poisonings() const { return poisonings_; }
  const std::string& log() const { return log_; }
  bool HasLogged(absl::string_view words) const;
  // As the simulator counts them.
  int LiveObjects(sim::ObjectKind kind) const;
  // Whether no connection is left, by the counters and by the simulator.
  bool HasNoConnection() const;

 private:
  void Serve();
  void Post(std::function<void()> job);
  void Await(const std::function<void()>& job);
  absl::Status OpenHere();
  absl::Status CloseHere();
  void Reply(Endpoint endpoint, std::string payload);

  sim::World& world_;
  sim::Host& host_;
  ContextOptions options_;
  std::deque<std::function<void()>> jobs_;
  bool finished_ = false;
  bool closing_ = false;
  std::string log_;
  int poisonings_ = 0;
  std::vector<EndpointInfo> changes_;
  std::vector<Endpoint> accepted_;
  std::map<EndpointId, Endpoint> ready_;
  uint64_t echoes_sent_ = 0;
  std::vector<std::string> replies_;
  std::shared_ptr<const ContextCounters> counters_ =
      std::make_shared<ContextCounters>();
  std::unique_ptr<Context> context_;
};

// After the faults have stopped: `client` and `server` get a new connection,
// opening new contexts if need be, use it, and then reclaim everything.
void ExpectFreshStartAndFinish(Node& client, Node& server);

}  // namespace faultline::matrices

#endif  // FAULTLINE_TESTS_MATRICES_NODE_H_
