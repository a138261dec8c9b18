// The reasons for which a connection may fail: a fault at one of its two hosts,
// or something that the program did. Anything else must succeed.
#ifndef FAULTLINE_TESTS_WORKLOADS_CAUSES_H_
#define FAULTLINE_TESTS_WORKLOADS_CAUSES_H_

#include <vector>

#include "absl/time/time.h"
#include "tests/workloads/facts.h"
#include "tests/workloads/history.h"

namespace faultline::workloads {

class Causes {
 public:
  explicit Causes(const Facts& facts);

  // Whether any of a session's connections had a cause to fail before `tick`.
  bool Any(int session, Tick tick) const;
  // The same for all sessions of a host.
  bool AnyAt(int host, Tick tick) const;
  // The same for all sessions, leaving out the failure of a group itself.
  bool AnyBesideTheGroup(Tick tick) const { return first_ < tick; }
  // Only for the connection that `op` was started on.
  bool Excuse(const Operation& op, Tick tick) const;
  // Whether two hosts' options or faults can break any connection of theirs.
  bool AreFragile(int a, int b) const;
  // For how long a host made no progress, in all.
  absl::Duration BusyTime(int host) const { return busy_[host]; }

 private:
  struct Cause {
    Tick from = 0;
    // Connections that come up after this are not affected.
    Tick until = kNever;
    // The end that began a graceful close, and so must finish its own work.
    int closing_end = kNone;
  };

  bool IsDisturbed(int host) const;
  bool CanStall(int sender, int receiver) const;
  void AddAt(int host, Cause cause);
  void AddFor(const Call& call);
  void AddFor(const Operation& op);
  void AddSlowHandshakes(const Call& busy);
  void AddStrayPackets();

  const Facts& facts_;
  std::vector<absl::Duration> busy_;
  std::vector<std::vector<Cause>> causes_;
  Tick first_ = kNever;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_CAUSES_H_
