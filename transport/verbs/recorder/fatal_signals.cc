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

struct Registration {
  std::atomic<FatalSignalListener*> listener;
  // A forked child must not write over its parent's trace.
  std::atomic<pid_t> process;
};

FatalSignal fatal_signals[] = {{SIGSEGV, "SIGSEGV", {}},
                               {SIGBUS, "SIGBUS", {}},
                               {SIGILL, "SIGILL", {}},
                               {SIGFPE, "SIGFPE", {}},
                               {SIGABRT, "SIGABRT", {}}};
Registration registrations[kMaxListeners];
std::atomic<bool> notifying;

// Two threads often crash together, and the second must not end the process
// while the first is writing.
void WaitForOtherHandler() {
  constexpr int kPatienceMs = 5000;
  for (int ms = 0; ms < kPatienceMs && notifying; ++ms) poll(nullptr, 0, 1);
}

void Notify(const char* signal) {
  if (notifying.exchange(true)) return WaitForOtherHandler();
  for (Registration& registration : registrations) {
    FatalSignalListener* listener = registration.listener;
    if (listener != nullptr && registration.process == getpid()) {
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
  for (Registration& registration : registrations) {
    FatalSignalListener* none = nullptr;
    if (registration.listener.compare_exchange_strong(none, &listener)) {
      registration.process = getpid();
      return absl::OkStatus();
    }
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "at most ", kMaxListeners, " flight recorders can watch for signals"));
}

void RemoveFatalSignalListener(FatalSignalListener& listener) {
  for (Registration& registration : registrations) {
    FatalSignalListener* expected = &listener;
    if (registration.listener.compare_exchange_strong(expected, nullptr)) {
      WaitForOtherHandler();
    }
  }
}

}  // namespace faultline::internal
