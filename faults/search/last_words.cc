#include "faults/search/last_words.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdlib>

#include "stacks/unwind.h"
#include "transport/verbs/recorder/json_line.h"

// Null without a sanitizer.
extern "C" [[gnu::weak]] void __sanitizer_set_death_callback(  // NOLINT
    void (*callback)());

namespace faultline::faults {
namespace {

constexpr std::array kFatalSignals = {SIGSEGV, SIGBUS,  SIGILL,          SIGFPE,
                                      SIGABRT, SIGTRAP, kLastWordsSignal};
// The crash may have left a lock held that the salvage needs.
constexpr unsigned kSecondsForSalvage = 2;

struct Deathbed {
  int fd = 0;
  const std::function<std::string()>* salvage = nullptr;
  std::array<struct sigaction, kFatalSignals.size()> earlier_actions = {};
  std::atomic<bool> has_spoken = false;
  int signal = 0;  // 0 for a sanitizer's report.
  // For a task that has overflowed its own.
  alignas(16) std::array<std::byte, size_t{1} << 20> stack = {};
};

Deathbed* deathbed = nullptr;

void GiveUpSalvage(int /*alarm*/) {
  if (deathbed->signal != 0) {
    std::signal(deathbed->signal, SIG_DFL);
    raise(deathbed->signal);
  }
  _exit(EXIT_FAILURE);
}

void SayLastWords(int signal) {
  if (deathbed->has_spoken.exchange(true)) return;
  deathbed->signal = signal;
  for (size_t i = 0; i < kFatalSignals.size(); ++i) {
    sigaction(kFatalSignals[i], &deathbed->earlier_actions[i], nullptr);
  }
  const auto on_alarm = std::signal(SIGALRM, GiveUpSalvage);
  alarm(kSecondsForSalvage);
  stacks::ProgramCounters counters;
  stacks::Unwind(counters);
  stacks::AddressText text;
  const size_t length = stacks::WriteAddresses(counters, 0, text);
  if (internal::WriteFully(deathbed->fd, {text.data(), length + 1}) == 0 &&
      *deathbed->salvage) {
    internal::WriteFully(deathbed->fd, (*deathbed->salvage)());
  }
  alarm(0);
  std::signal(SIGALRM, on_alarm);
}

void OnFatalSignal(int signal, siginfo_t* info, void* /*context*/) {
  SayLastWords(signal);
  if (signal == kLastWordsSignal) _exit(EXIT_FAILURE);
  // A fault comes again by itself, for the handler that was there before.
  if (info->si_code <= 0 || signal == SIGTRAP) raise(signal);
}

}  // namespace

void CatchLastWords(int fd, const std::function<std::string()>* salvage) {
  static constinit Deathbed the_one;
  deathbed = &the_one;
  the_one.fd = fd;
  the_one.salvage = salvage;
  const stack_t stack = {.ss_sp = the_one.stack.data(),
                         .ss_size = the_one.stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_sigaction = OnFatalSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (size_t i = 0; i < kFatalSignals.size(); ++i) {
    sigaction(kFatalSignals[i], &action, &the_one.earlier_actions[i]);
  }
  if (__sanitizer_set_death_callback != nullptr) {
    __sanitizer_set_death_callback([] { SayLastWords(0); });
  }
}

}  // namespace faultline::faults
