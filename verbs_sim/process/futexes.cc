#include "verbs_sim/process/futexes.h"

#include <linux/futex.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "verbs_sim/process/clocks.h"

namespace faultline::sim {
namespace {

constexpr uint32_t kAnyBit = FUTEX_BITSET_MATCH_ANY;
constexpr uint64_t kPageBytes = 4096;
constexpr int kLockPi2 = 13;

// Nothing if the call's timeout is bad.
std::optional<Nanos> DeadlineOf(const RealThread& thread, const Waits& waits) {
  if (thread.argument(3) == 0) return kNever;
  const int op = thread.int_argument(1);
  const int command = op & FUTEX_CMD_MASK;
  const std::optional<Nanos> time =
      ToNanos(thread.Peek<timespec>(thread.argument(3)));
  if (!time) return std::nullopt;
  if (command == FUTEX_WAIT) return waits.After(*time);
  const bool by_date =
      (op & FUTEX_CLOCK_REALTIME) != 0 || command == FUTEX_LOCK_PI;
  return waits.After(*time - waits.now() -
                     StartOfClock(by_date ? CLOCK_REALTIME : CLOCK_MONOTONIC));
}

// The file and offset of the call's futex; empty unless it is in shared memory.
std::string SharedPlaceOf(const RealThread& thread) {
  const uint64_t address = thread.argument(0);
  const std::string maps = (thread.argument(1) & FUTEX_PRIVATE_FLAG) != 0
                               ? ""
                               : thread.ReadProcFile("maps");
  // "7f00-7f80 rw-s OFFSET DEVICE INODE NAME"
  for (const absl::string_view line :
       absl::StrSplit(maps, '\n', absl::SkipEmpty())) {
    char* rest = nullptr;
    const uint64_t start = std::strtoull(line.data(), &rest, 16);
    if (address >= std::strtoull(rest + 1, &rest, 16)) continue;
    if (rest[4] != 's') break;
    const std::vector<absl::string_view> words = absl::StrSplit(line, ' ');
    return absl::StrCat(
        words[3], " ", words[4], " ",
        std::strtoull(words[2].data(), nullptr, 16) + address - start);
  }
  return "";
}

}  // namespace

Answer Futexes::Call(RealThread& thread) {
  const int command = thread.int_argument(1) & FUTEX_CMD_MASK;
  const auto bitset = static_cast<uint32_t>(thread.argument(5));
  switch (command) {
    case FUTEX_WAIT:
    case FUTEX_WAIT_BITSET:
    case FUTEX_LOCK_PI:
    case kLockPi2: {
      steps_.Before(thread, "futex_wait");
      const std::optional<Nanos> deadline = DeadlineOf(thread, waits_);
      if (!deadline) return kPassOn;
      const Answer answer =
          command == FUTEX_LOCK_PI || command == kLockPi2
              ? LockPi(thread, *deadline)
              : WaitWhileEqual(thread, command == FUTEX_WAIT ? kAnyBit : bitset,
                               *deadline);
      steps_.After(thread, "futex_wait");
      return answer;
    }
    case FUTEX_TRYLOCK_PI: {
      const Answer answer = LockPi(thread, waits_.now());
      return answer == -ETIMEDOUT ? -EAGAIN : answer;
    }
    case FUTEX_UNLOCK_PI: {
      const uint32_t word =
          thread.Peek<uint32_t>(thread.argument(0)).value_or(0);
      if (static_cast<pid_t>(word & FUTEX_TID_MASK) != thread.inner_tid) {
        return -EPERM;
      }
      thread.Poke(thread.argument(0), uint32_t{0});
      Wake(thread, INT_MAX, kAnyBit);
      return 0;
    }
    case FUTEX_REQUEUE:
    case FUTEX_CMP_REQUEUE:
      // Any waiter must bear being woken for nothing.
      return Wake(thread, INT_MAX, kAnyBit);
    case FUTEX_WAKE:
    case FUTEX_WAKE_BITSET: {
      // pthread_once wakes although nobody waits. That is no step, so that a
      // library's start-up does not shift the count of those that are.
      const int woken = Wake(thread, thread.int_argument(2),
                             command == FUTEX_WAKE ? kAnyBit : bitset);
      if (woken > 0) {
        steps_.Before(thread, "futex_wake", 0);
        steps_.After(thread, "futex_wake");
        waits_.Spend(thread, kSystemCallTime);
      }
      return woken;
    }
    default:
      return -ENOSYS;
  }
}

Answer Futexes::WaitWhileEqual(RealThread& thread, uint32_t bitset,
                               Nanos deadline) {
  const std::optional<uint32_t> word =
      thread.Peek<uint32_t>(thread.argument(0));
  if (!word) return -EFAULT;
  if (*word != static_cast<uint32_t>(thread.argument(2))) return -EAGAIN;
  switch (Wait(thread, *word, bitset, deadline)) {
    case Waits::kReady:
      return 0;
    case Waits::kTimedOut:
      return -ETIMEDOUT;
    default:
      return thread.argument(3) == 0 ? kRestartIfAsked : kRestartUnlessHandled;
  }
}

Answer Futexes::LockPi(RealThread& thread, Nanos deadline) {
  const uint64_t address = thread.argument(0);
  const auto self = static_cast<uint32_t>(thread.inner_tid);
  for (;;) {
    const std::optional<uint32_t> word = thread.Peek<uint32_t>(address);
    if (!word) return -EFAULT;
    const uint32_t owner = *word & FUTEX_TID_MASK;
    if (owner == self) return -EDEADLK;
    // With this bit set, the owner comes here to unlock.
    const uint32_t contended = *word | FUTEX_WAITERS;
    thread.Poke(address, owner == 0 ? contended | self : contended);
    if (owner == 0) return 0;
    const Waits::Result result = Wait(thread, contended, kAnyBit, deadline);
    if (result == Waits::kTimedOut) return -ETIMEDOUT;
    if (result == Waits::kInterrupted) return kRestartAlways;
  }
}

Waits::Result Futexes::Wait(RealThread& thread, uint32_t value, uint32_t bitset,
                            Nanos deadline) {
  const auto waiter = waiters_.insert(waiters_.end(), {&thread, value, bitset});
  const Waits::Result result = waits_.Await(
      thread, [&] { return waiter->woken; }, deadline,
      {.kind = WaitKind::kNamed, .what = "a lock, a condition or a thread"});
  waiters_.erase(waiter);
  return result;
}

int Futexes::Wake(const RealThread& thread, int count, uint32_t bitset) {
  std::optional<std::string> place;
  const auto is_same_futex = [&](const RealThread& other) {
    if (other.process.address_space == thread.process.address_space) {
      return other.argument(0) == thread.argument(0);
    }
    // Reading a process's mappings is slow, and most futexes can be told apart
    // without.
    if ((other.argument(0) - thread.argument(0)) % kPageBytes != 0)
      return false;
    if (!place) place = SharedPlaceOf(thread);
    return !place->empty() && SharedPlaceOf(other) == *place;
  };
  int woken = 0;
  for (Waiter& waiter : waiters_) {
    if (waiter.woken || waiter.thread->dead() ||
        (waiter.bitset & bitset) == 0 || !is_same_futex(*waiter.thread)) {
      continue;
    }
    waiter.woken = true;
    if (++woken >= count) break;
  }
  return woken;
}

void Futexes::WakeChanged() {
  for (Waiter& waiter : waiters_) {
    const RealThread& thread = *waiter.thread;
    const uint32_t word =
        thread.Peek<uint32_t>(thread.argument(0)).value_or(waiter.value);
    waiter.woken |=
        word != waiter.value && (word == 0 || (word & FUTEX_OWNER_DIED) != 0);
  }
}

}  // namespace faultline::sim
