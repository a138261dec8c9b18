// How a simulated world is set up.
#ifndef FAULTLINE_VERBS_SIM_WORLD_OPTIONS_H_
#define FAULTLINE_VERBS_SIM_WORLD_OPTIONS_H_

#include <cstddef>
#include <cstdint>

#include "../../transport/verbs/trace_event.h"
#include "absl/time/time.h"

namespace faultline::sim {

struct WorldOptions {
  // Chooses among legal orders of tasks and arrivals. 0 is the usual order: a
  // task runs until it waits, and tasks take turns first come, first served.
  uint64_t seed = 0;

  // A run that goes on past this much virtual time is a `hang`.
  absl::Duration time_limit = absl::Minutes(10);

  // So is one that takes more steps (verb calls and events) than this, which
  // catches a loop that never waits. 0 for no limit.
  int64_t step_limit = 0;

  // Whether objects that are alive at the end are a `leak`.
  bool check_leaks = true;

  // Receives what the simulator reports. Must outlive the world.
  TraceSink* trace = nullptr;

  // Whether completion channels and async_fd are descriptors of the process,
  // for code that gives them to the kernel. Code that waits only through its
  // Platform can turn this off, to save system calls and descriptors.
  bool real_descriptors = true;

  // Whether findings have stacks. Costs microseconds for each object, request
  // and wait.
  bool capture_stacks = false;

  // Of each task. Only the pages that it touches take memory.
  size_t stack_bytes = size_t{1} << 20;

  // The owner moves the clock, with World::RunUntil. No verb waits or lets time
  // pass, every descriptor is non-blocking, and there is no time limit.
  bool external_clock = false;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_OPTIONS_H_
