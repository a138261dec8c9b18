#include "verbs_sim/process/thread_stacks.h"

#include <utility>

#include "stacks/stack_table.h"

namespace faultline::sim {
namespace {

constexpr int kMostLooks = 96;
// With fewer, it has only passed by on its way to where it now waits.
constexpr int kLooksOfALoop = 8;

}  // namespace

std::string ThreadStacks::Read(RealThread& thread) {
  const pid_t pid = thread.process.pid;
  return turns_.StackOf(thread, processes_.try_emplace(pid, pid).first->second);
}

std::string ThreadStacks::Now(RealThread& thread) {
  stacks::StoppedProcess process(thread.process.pid);
  return turns_.StackOf(thread, process);
}

void ThreadStacks::AfterTurn(RealThread* thread, bool hang_is_near) {
  if (!hang_is_near) {
    loops_.clear();
    processes_.clear();
    return;
  }
  if (thread->state != RealThread::State::kParked || thread->interrupted)
    return;
  Loop& loop = loops_[thread];
  if (loop.looks++ >= kMostLooks) return;
  std::string seen = Read(*thread);
  if (stacks::IsEarlierInLoop(seen, loop.addresses))
    loop.addresses = std::move(seen);
}

bool ThreadStacks::NeedsLooksAt(const RealThread& thread) {
  return loops_[&thread].looks < kMostLooks;
}

std::string ThreadStacks::OfWait(RealThread& thread) {
  const Loop& loop = loops_[&thread];
  return loop.looks >= kLooksOfALoop ? loop.addresses : Read(thread);
}

}  // namespace faultline::sim
