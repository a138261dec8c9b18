// What the scheduler knows about one task.
#ifndef FAULTLINE_VERBS_SIM_WORLD_TASK_H_
#define FAULTLINE_VERBS_SIM_WORLD_TASK_H_

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/strings/string_view.h"
#include "verbs_sim/world/event_queue.h"
#include "verbs_sim/world/fiber.h"
#include "verbs_sim/world/scheduler.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

// As a timer, it is the deadline of the wait that it is in.
struct Task final : Timer {
  enum class State : uint8_t {
    kRunnable,
    kRunning,
    kBlocked,
    kPolling,    // Between two empty polls.
    kAbandoned,  // By a crash or a hang; never resumed.
    kEnded,
  };

  Task(Scheduler& scheduler, HostId host, TaskRole role, uint32_t name)
      : scheduler(scheduler), host(host), role(role), name(name) {}

  void Fire() override {
    result = WaitResult::kDeadline;
    scheduler.Wake(*this);
  }

  bool waiting() const {
    return state == State::kBlocked || state == State::kPolling;
  }

  Scheduler& scheduler;
  const HostId host;
  const TaskRole role;
  uint32_t name;        // For Scheduler::TaskName.
  uint64_t number = 0;  // In the order of making.
  State state = State::kRunnable;

  // The fiber is made at the task's first turn, and the body moves onto it.
  std::function<void()> body;
  std::optional<Fiber> fiber;

  // The present wait.
  WaitResult result = WaitResult::kWoken;
  const Purpose* purpose = nullptr;
  const Condition* condition = nullptr;
  const void* address = nullptr;  // Of AwaitAt.
  uint32_t stack = 0;             // Captured only if the wait may be its last.

  Nanos quiet_since = 0;  // When it last did something other than poll.
  int polls = 0;          // Since it last waited.
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_TASK_H_
