#include "transport/verbs/recorder/fatal_signals.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>

#include "absl/strings/str_cat.h"

namespace faultline::internal {
namespace {

constexpr int kMaxListeners = 256;

struct FatalSignal {
  int number;
  const char* name;
  struct sigaction previous;
};

struct ListenerSlot {
  std::atomic<FatalSignalListener*> listener;
  // A forked child must not write over its parent's trace.
  std::atomic<pid_t> process;
};

FatalSignal fatal_signals[] = {{SIGSEGV, "SIGSEGV", {}},
                               {SIGBUS, "SIGBUS", {}},
                               {SIGILL, "SIGILL", {}},
                               {SIGFPE, "SIGFPE", {}},
                               {SIGABRT, "SIGABRT", {}}};
ListenerSlot slots[kMaxListeners];
std::atomic<bool> notifying;

// Two threads often crash together, and the second must not end the process
// while the first is writing.
void WaitForOtherHandler() {
  constexpr int kPatienceMs = 5000;
  for (int ms = 0; ms < kPatienceMs && notifying; ++ms) poll(nullptr, 0, 1);
}

void Notify(const char* signal) {
  if (notifying.exchange(true)) return WaitForOtherHandler();
  for (ListenerSlot& slot : slots) {
    FatalSignalListener* listener = slot.listener;
    if (listener != nullptr && slot.process == getpid()) {
      listener->OnFatalSignal(signal);
    }
  }
  notifying = false;
}

void HandleFatalSignal(int number, siginfo_t* info, void*) {
  const int saved_errno = errno;
  for (const FatalSignal& signal : fatal_signals) {
    if (signal.number != number) continue;
    Notify(signal.name);
    sigaction(number, &signal.previous, nullptr);
  }
  // A fault comes again by itself on return, with its address.
  if (info->si_code <= 0) raise(number);
  errno = saved_errno;
}

void InstallHandlers() {
  struct sigaction action = {};
  action.sa_sigaction = HandleFatalSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigfillset(&action.sa_mask);
  for (FatalSignal& signal : fatal_signals) {
    sigaction(signal.number, &action, &signal.previous);
  }
}

}  // namespace

absl::Status AddFatalSignalListener(FatalSignalListener& listener) {
  static std::once_flag installed;
  std::call_once(installed, InstallHandlers);
  for (ListenerSlot& slot : slots) {
    FatalSignalListener* none = nullptr;
    if (slot.listener.compare_exchange_strong(none, &listener)) {
      slot.process = getpid();
      return absl::OkStatus();
    }
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "at most ", kMaxListeners, " flight recorders can watch for signals"));
}

void RemoveFatalSignalListener(FatalSignalListener& listener) {
  for (ListenerSlot& slot : slots) {
    FatalSignalListener* expected = &listener;
    if (slot.listener.compare_exchange_strong(expected, nullptr)) {
      WaitForOtherHandler();
    }
  }
}

}  // namespace faultline::internal
