// The processes that have joined a run: what each last did, and how it ended.
#ifndef FAULTLINE_TOOLS_RUNNER_CLIENTS_H_
#define FAULTLINE_TOOLS_RUNNER_CLIENTS_H_

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "faults/inject/injector.h"
#include "verbs_sim/remote/protocol.h"
#include "verbs_sim/remote/server.h"
#include "verbs_sim/remote/system.h"
#include "verbs_sim/world/finding.h"

namespace faultline::runner {

// The latest calls that reached the simulator.
class CallHistory {
 public:
  void Add(sim::remote::Service service, uint8_t code, int error);
  // "ibv_post_send x3, ibv_destroy_cq (EBUSY)".
  std::string ToString() const;

 private:
  struct Entry {
    sim::remote::Service service;
    uint8_t code;
    int error;
    uint64_t times;
  };

  std::array<Entry, 8> entries_ = {};
  size_t added_ = 0;
};

struct ClientProcess {
  // "rping (process 2 of host0)".
  std::string Describe() const;

  struct Thread {
    int number = 0;     // 1 for the main one.
    uint32_t name = 0;  // For the scheduler; 0 until it has one.
  };

  faults::PartyName name;
  faults::Party party = {};
  std::map<pid_t, Thread> threads;  // By the ids that the process knows.
  sim::remote::Session* session = nullptr;  // Null once it has left.
  sim::remote::Fd pidfd;
  CallHistory calls;
  std::string hung_by;  // The rule that holds one of its threads for ever.
  size_t sites = 0;     // How many it has reported.
  bool catches_signals = false;  // Looked at only while sites are logged.
};

// One that the plan has killed, alone or with its host.
struct KilledProcess {
  faults::PartyName name;
  std::string invocation;  // See InvocationOf.
  bool restarted = false;
};

// Tells a crash from a death that somebody meant.
class CrashDetector {
 public:
  // The plan has crashed the process's host, or it has been reported already.
  void ExpectDeath(pid_t pid) { expected_.insert(pid); }
  bool IsExpected(pid_t pid) const { return expected_.contains(pid); }
  // A process of the run, or the runner on the user's behalf, sends `signal`.
  void NoteSent(int signal) { sent_.insert(signal); }

  // The finding, if `pid` (0 if unknown) has crashed by dying from `signal`.
  // `client` is null if it never joined, and `who` then describes it; `program`
  // is its own, or its parent's.
  std::optional<sim::Finding> Classify(pid_t pid, int signal,
                                       const ClientProcess* client,
                                       const std::string& who,
                                       const std::string& program);

 private:
  std::set<pid_t> expected_;
  std::set<int> sent_;
  std::set<int> reported_;  // Signals.
};

// `signal` is 0 for a sanitizer's report.
sim::Finding CrashOf(const ClientProcess& client, int signal);

// A process's wait status, once it has been reaped, on Linux 6.15 and later.
std::optional<int> WaitStatusOf(const sim::remote::Fd& pidfd);

}  // namespace faultline::runner

#endif  // FAULTLINE_TOOLS_RUNNER_CLIENTS_H_
