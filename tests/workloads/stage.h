// What the hosts of a run share, outside the transport: the history, each
// other's addresses and keys, and a barrier.
#ifndef FAULTLINE_TESTS_WORKLOADS_STAGE_H_
#define FAULTLINE_TESTS_WORKLOADS_STAGE_H_

#include <cstddef>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "tests/workloads/history.h"
#include "tests/workloads/testbed.h"
#include "tests/workloads/workload.h"
#include "transport/transport.h"

namespace faultline::workloads {

class Links;

struct Seat {
  // Whether calls may be expected to work.
  bool open() const { return context != nullptr && record->closing == kNever; }

  HostRecord* record = nullptr;
  Backend backend;
  // Null if it could not be opened, and once it has been destroyed.
  std::unique_ptr<Context> context;
  Links* links = nullptr;
  // Empty if it does not listen.
  std::string address;
  // For each of the host's RegionSpecs, the keys given out so far.
  std::vector<std::vector<int>> keys;
  int alarm = -1;
  // How many callbacks are taking steps.
  int callbacks = 0;
};

// Beside History::regions.
struct SharedRegion {
  RegionSpec spec;
  RegionMemory memory;
  int adds = 0;
};

class Stage {
 public:
  Stage(const Workload& workload, Testbed& testbed);
  ~Stage();

  const Workload& workload() const { return workload_; }
  Testbed& testbed() { return testbed_; }
  History& history() { return history_; }
  Seat& seat(int host) { return seats_[host]; }
  SharedRegion& region(int index) { return regions_[index]; }
  const ContextOptions& options(int host) const {
    return workload_.hosts[host].options;
  }

  // Host memory that lasts as long as the stage, aligned for atomics.
  char* Allocate(size_t size);
  int AddRegion(int host, const RegionSpec& spec, RegionMemory memory);
  int AddSession(int link, int dialer, int acceptor);
  // kNone if it is not a link's.
  int LinkOf(int session) const { return link_of_session_[session]; }
  // The newest; kNone before the first.
  int SessionOf(int link) const { return session_of_link_[link]; }

  Call& BeginCall(Action action, int host, int subject = kNone);
  void Reply(Call& call, const absl::Status& status);

  // Records what a region holds now.
  void Sight(int region, size_t offset, size_t size);
  void Sight(int region) { Sight(region, 0, regions_[region].spec.size); }
  void SightRegionsOf(int host);

  // Makes progress for `host` until `done`, as an event loop would. `done` is
  // also asked after Wake.
  bool Await(int host, absl::FunctionRef<bool()> done, absl::Duration limit);
  void Wake(int host);
  // Waits until every host has called it, and does `meanwhile` on each turn.
  void Meet(int host, absl::FunctionRef<void()> meanwhile = [] {});

 private:
  const Workload& workload_;
  Testbed& testbed_;
  History history_;
  std::deque<SharedRegion> regions_;
  std::vector<std::unique_ptr<char[]>> memory_;
  std::vector<int> link_of_session_;
  std::vector<int> session_of_link_;
  size_t arrivals_ = 0;
  std::vector<Seat> seats_;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_STAGE_H_
