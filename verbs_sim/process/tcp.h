// The TCP connections between a run's processes. They are the kernel's own,
// over loopback; this gives out their ports in order, and applies the faults of
// the bootstrap network to them.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_TCP_H_
#define FAULTLINE_VERBS_SIM_PROCESS_TCP_H_

#include <netinet/in.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "verbs_sim/os/bootstrap_faults.h"
#include "verbs_sim/process/open_files.h"
#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/seccomp.h"
#include "verbs_sim/process/steps.h"
#include "verbs_sim/process/waits.h"
#include "verbs_sim/remote/system.h"
#include "verbs_sim/world/event_queue.h"

namespace faultline::sim {

class LoopbackTcp {
 public:
  // `faults` may be null.
  LoopbackTcp(Waits& waits, Steps& steps, BootstrapFaults* faults)
      : waits_(waits), steps_(steps), faults_(faults) {}

  // For CallFamily::kSocket.
  Answer Call(RealThread& thread);

  // Call when a socket has taken no more. What it holds then depends on the
  // kernel's memory, and when it sends again may depend on a real timer.
  void NoteFull(const BorrowedFile& file);
  bool was_full() const { return was_full_; }

  // Gives an internet socket a port if it has none.
  void BindIfUnbound(const BorrowedFile& file);
  // Call once for each write. True if a fault has ended the stream instead.
  bool LosesWrite(const BorrowedFile& file);
  // Keeps `bytes` if they must not arrive yet, and gives the write's answer.
  // Otherwise kPassOn.
  Answer HoldBack(const BorrowedFile& file, const std::string& bytes);
  bool HasRoom(const BorrowedFile& file);

  // Nothing passes between the two, either way, since TCP needs both. With an
  // empty `peer`, between `host` and any other: call that before its processes
  // are killed, and their peers hear nothing.
  void Cut(const std::string& host, const std::string& peer,
           const std::vector<RealProcess*>& processes);
  void Heal(const std::string& host, const std::string& peer);
  void HealPartitions();

 private:
  // One end of a connection, by its own port and its peer's.
  using Ports = std::pair<uint16_t, uint16_t>;
  struct End {
    std::string host;
    std::string peer;
    BootstrapKind writes = BootstrapKind::kRequest;
    // Kept while something must wait, so that a close waits too.
    remote::Fd socket = {};
    std::deque<std::string> held = {};  // An empty one is a shutdown.
    size_t held_bytes = 0;
    Nanos held_until = 0;
    // Where a connect that must wait is really going.
    std::string destination = {};
  };

  static Ports PortsOf(int socket);
  End* EndOf(const BorrowedFile& file);
  bool IsCut(const End& end) const;
  bool MustWait(const End& end) const;
  void Keep(End& end, int socket);
  int BindNextPort(int socket, std::string address);
  Answer Connect(RealThread& thread, const BorrowedFile& file,
                 std::string address);
  void Release();

  Waits& waits_;
  Steps& steps_;
  BootstrapFaults* const faults_;
  bool was_full_ = false;
  uint16_t ports_given_ = 0;
  std::map<uint16_t, std::string> listeners_;  // The host of each port.
  std::map<Ports, End> ends_;
  std::set<std::pair<std::string, std::string>> cuts_;
  MemberTimer<LoopbackTcp, &LoopbackTcp::Release> timer_{*this};
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_TCP_H_
