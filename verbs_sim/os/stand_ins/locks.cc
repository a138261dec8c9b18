// Tasks share one thread, so a task that really blocked on a lock would stop
// the task that holds it too. These stand-ins wait in the scheduler instead.
// Where no world has tasks, they are the C library's own.
#include <pthread.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <map>

#include "absl/base/attributes.h"
#include "absl/base/config.h"
#include "absl/synchronization/mutex.h"
#include "verbs_sim/os/stand_ins/original.h"
#include "verbs_sim/os/stand_ins/timespec.h"
#include "verbs_sim/world/scheduler.h"

namespace faultline::sim {
namespace {

Scheduler* SchedulerWithTasks() {
  Scheduler* const scheduler = Scheduler::OfThisThread();
  return scheduler != nullptr && scheduler->has_tasks() && scheduler->can_wait()
             ? scheduler
             : nullptr;
}

// Outside the tasks, the other party could be a real thread if there are any.
Scheduler* SchedulerForLocks() {
  Scheduler* const scheduler = SchedulerWithTasks();
  if (scheduler == nullptr) return nullptr;
  return scheduler->in_task() || __libc_single_threaded ? scheduler : nullptr;
}

// A newcomer goes behind those who wait already. Otherwise a loop that only
// lets go for an instant between two polls would starve them.
template <typename TryLock, typename Unlock>
void Acquire(Scheduler& scheduler, const void* lock, TryLock try_lock,
             Unlock unlock) {
  const auto is_free = [&] {
    if (!try_lock()) return false;
    unlock();
    return true;
  };
  for (bool wait = scheduler.AnyoneWaitsAt(lock); wait || !try_lock();
       wait = false) {
    scheduler.AwaitAt(lock, is_free, kNever, WaitKind::kLock);
  }
}

// These read glibc's own fields, which another thread may be writing.
ABSL_ATTRIBUTE_NO_SANITIZE_THREAD pid_t OwnerOf(const pthread_mutex_t* mutex) {
  return *static_cast<const volatile int*>(&mutex->__data.__owner);
}
ABSL_ATTRIBUTE_NO_SANITIZE_THREAD bool IsRecursive(
    const pthread_mutex_t* mutex) {
  return (mutex->__data.__kind & 3) == PTHREAD_MUTEX_RECURSIVE;
}

// A recursive mutex takes all tasks for one owner, so its holder is kept here.
const Task*& HolderOf(const pthread_mutex_t* mutex) {
  thread_local std::map<const void*, const Task*> holders;
  return holders[mutex];
}

bool HeldOnThisThread(const pthread_mutex_t* mutex) {
  const pid_t owner = OwnerOf(mutex);
  return owner != 0 && owner == gettid();
}

// Whether `task` holds the recursive `mutex`, as it must if no task took it.
bool MayEnterAgain(const Task* task, const pthread_mutex_t* mutex) {
  return IsRecursive(mutex) && HeldOnThisThread(mutex) &&
         (HolderOf(mutex) == task || HolderOf(mutex) == nullptr);
}

int LockMutex(Scheduler& scheduler, pthread_mutex_t* mutex) {
  const Task* const task = &scheduler.current_task();
  if (!MayEnterAgain(task, mutex)) {
    const auto is_free = [mutex] { return !HeldOnThisThread(mutex); };
    for (bool wait = scheduler.AnyoneWaitsAt(mutex); wait || !is_free();
         wait = false) {
      scheduler.AwaitAt(mutex, is_free, kNever, WaitKind::kLock);
    }
    if (IsRecursive(mutex)) HolderOf(mutex) = task;
  }
  return FAULTLINE_ORIGINAL(pthread_mutex_lock)(mutex);
}

int WaitForSignal(Scheduler& scheduler, pthread_cond_t* condition,
                  pthread_mutex_t* mutex, Nanos deadline) {
  if (const int error = pthread_mutex_unlock(mutex); error != 0) return error;
  const WaitResult result = scheduler.AwaitAt(
      condition, [] { return false; }, deadline, WaitKind::kConditionVariable);
  pthread_mutex_lock(mutex);
  return result == WaitResult::kDeadline ? ETIMEDOUT : 0;
}

clockid_t ClockOf(const pthread_cond_t* condition) {
  constexpr unsigned kMonotonicBit = 2;
  return (condition->__data.__wrefs & kMonotonicBit) != 0 ? CLOCK_MONOTONIC
                                                          : CLOCK_REALTIME;
}

}  // namespace

extern "C" {

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  if (Scheduler* const scheduler = SchedulerWithTasks()) {
    return LockMutex(*scheduler, mutex);
  }
  return FAULTLINE_ORIGINAL(pthread_mutex_lock)(mutex);
}

int pthread_mutex_trylock(pthread_mutex_t* mutex) noexcept {
  Scheduler* const scheduler = SchedulerWithTasks();
  if (scheduler != nullptr && IsRecursive(mutex)) {
    const Task* const task = &scheduler->current_task();
    if (HeldOnThisThread(mutex) && !MayEnterAgain(task, mutex)) return EBUSY;
    HolderOf(mutex) = task;
  }
  return FAULTLINE_ORIGINAL(pthread_mutex_trylock)(mutex);
}

int pthread_spin_lock(pthread_spinlock_t* lock) noexcept {
  Scheduler* const scheduler = SchedulerForLocks();
  if (scheduler == nullptr) return FAULTLINE_ORIGINAL(pthread_spin_lock)(lock);
  Acquire(
      *scheduler, const_cast<int*>(lock),
      [lock] { return pthread_spin_trylock(lock) == 0; },
      [lock] { pthread_spin_unlock(lock); });
  return 0;
}

int pthread_rwlock_wrlock(pthread_rwlock_t* lock) noexcept {
  Scheduler* const scheduler = SchedulerForLocks();
  if (scheduler == nullptr)
    return FAULTLINE_ORIGINAL(pthread_rwlock_wrlock)(lock);
  Acquire(
      *scheduler, lock, [lock] { return pthread_rwlock_trywrlock(lock) == 0; },
      [lock] { pthread_rwlock_unlock(lock); });
  return 0;
}

int pthread_rwlock_rdlock(pthread_rwlock_t* lock) noexcept {
  Scheduler* const scheduler = SchedulerForLocks();
  if (scheduler == nullptr)
    return FAULTLINE_ORIGINAL(pthread_rwlock_rdlock)(lock);
  Acquire(
      *scheduler, lock, [lock] { return pthread_rwlock_tryrdlock(lock) == 0; },
      [lock] { pthread_rwlock_unlock(lock); });
  return 0;
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  if (Scheduler* const scheduler = SchedulerForLocks()) {
    return WaitForSignal(*scheduler, condition, mutex, kNever);
  }
  return FAULTLINE_ORIGINAL(pthread_cond_wait)(condition, mutex);
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           clockid_t clock, const timespec* time) {
  if (Scheduler* const scheduler = SchedulerForLocks()) {
    return WaitForSignal(*scheduler, condition, mutex,
                         DeadlineOf(scheduler->now(), clock, *time));
  }
  return FAULTLINE_ORIGINAL(pthread_cond_clockwait)(condition, mutex, clock,
                                                    time);
}

int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           const timespec* time) {
  if (SchedulerForLocks() != nullptr) {
    return pthread_cond_clockwait(condition, mutex, ClockOf(condition), time);
  }
  return FAULTLINE_ORIGINAL(pthread_cond_timedwait)(condition, mutex, time);
}

int pthread_cond_signal(pthread_cond_t* condition) noexcept {
  if (Scheduler* const scheduler = Scheduler::OfThisThread()) {
    scheduler->WakeAt(condition);
  }
  return FAULTLINE_ORIGINAL(pthread_cond_signal)(condition);
}

int pthread_cond_broadcast(pthread_cond_t* condition) noexcept {
  if (Scheduler* const scheduler = Scheduler::OfThisThread()) {
    while (scheduler->WakeAt(condition)) {
    }
  }
  return FAULTLINE_ORIGINAL(pthread_cond_broadcast)(condition);
}

}  // extern "C"
}  // namespace faultline::sim

// The names that are not inline, and not deprecated.
#if !defined(ABSL_LTS_RELEASE_VERSION) || ABSL_LTS_RELEASE_VERSION >= 20250814
#define FAULTLINE_MUTEX(before, now) now
#else
#define FAULTLINE_MUTEX(before, now) before
#endif

// absl::Mutex waits on a futex, and keeps one waiter record a thread, so
// neither the stand-ins above nor its own hooks serve. With a static abseil,
// the linker sends its callers to these two: see mutex_wraps.bzl.
extern "C" void faultline_absl_lock(absl::Mutex* mutex)
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const auto take = [mutex]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return mutex->FAULTLINE_MUTEX(TryLock, try_lock)();
  };
  const auto give = [mutex]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    mutex->FAULTLINE_MUTEX(Unlock, unlock)();
  };
  if (auto* const scheduler = faultline::sim::SchedulerForLocks()) {
    faultline::sim::Acquire(*scheduler, mutex, take, give);
  } else if (!take()) {
    mutex->LockWhen(absl::Condition::kTrue);
  }
}

extern "C" void faultline_absl_lock_shared(absl::Mutex* mutex)
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  const auto take = [mutex]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return mutex->FAULTLINE_MUTEX(ReaderTryLock, try_lock_shared)();
  };
  const auto give = [mutex]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    mutex->FAULTLINE_MUTEX(ReaderUnlock, unlock_shared)();
  };
  if (auto* const scheduler = faultline::sim::SchedulerForLocks()) {
    faultline::sim::Acquire(*scheduler, mutex, take, give);
  } else if (!take()) {
    mutex->ReaderLockWhen(absl::Condition::kTrue);
  }
}

// These come before a shared abseil's, and give way to a static one's.
ABSL_ATTRIBUTE_WEAK void absl::Mutex::FAULTLINE_MUTEX(Lock, lock)()
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  faultline_absl_lock(this);
}

ABSL_ATTRIBUTE_WEAK void absl::Mutex::FAULTLINE_MUTEX(ReaderLock, lock_shared)()
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  faultline_absl_lock_shared(this);
}
