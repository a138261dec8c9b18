// For tests: two hosts with connected QPs, under a plan.
#ifndef FAULTLINE_FAULTS_APPLY_RIG_H_
#define FAULTLINE_FAULTS_APPLY_RIG_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "faults/apply/apply.h"
#include "faults/inject/injecting_verbs.h"
#include "verbs_sim/world.h"

namespace faultline::faults {

// One host's objects. Both queues of its QP share one CQ.
struct RigEnd {
  void Open(sim::Host& on, Verbs& table);
  // Each returns an errno, or 0.
  int Move(ibv_qp_state state, const RigEnd* peer = nullptr) const;
  int Send(uint64_t id, bool signaled = true);
  int Receive(uint64_t id);
  // The names of the destroys that failed: "destroy_qp=EBUSY ...".
  std::string Close();

  // Lets `time` pass, and polls until the CQ is empty.
  std::vector<ibv_wc> Drain(absl::Duration time = absl::Milliseconds(1)) const;
  // The same in words: "1 2:RETRY_EXC_ERR".
  std::string Drained(absl::Duration time = absl::Milliseconds(1)) const;
  // The names of the asynchronous events that are waiting.
  std::string Events() const;
  ibv_qp_state State() const;

  sim::Host* host = nullptr;
  Verbs* verbs = nullptr;
  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
  ibv_mr* mr = nullptr;
  ibv_qp* qp = nullptr;
  std::array<char, 16> outbox = {"hello"};
  std::array<char, 16> inbox = {};
};

class Rig {
 public:
  // With Target::kHardware, the simulator stands in for a NIC that offers no
  // fault points, and the injecting table works alone.
  explicit Rig(absl::string_view plan, ApplyOptions options = {});

  void Connect();
  // Posts `count` receives on b, and then as many sends on a, numbered from 1.
  void Transfer(int count);
  // The kinds of the findings of the whole run.
  std::string Finish();

  sim::World& world() { return applied->world(); }
  Injector& injector() { return own_ ? *own_ : applied->injector(); }
  // The plan, with an ExplicitRule for each firing in place of its rules.
  std::string ExplicitPlan();
  std::vector<std::string> Unfired();
  std::vector<std::string> Unmet();

  RigEnd a;
  RigEnd b;
  std::unique_ptr<AppliedPlan> applied;

 private:
  std::unique_ptr<Injector> own_;
  std::vector<std::unique_ptr<InjectingVerbs>> layers_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_APPLY_RIG_H_
