// When the keys of a region are dead.
#ifndef FAULTLINE_TRANSPORT_MEMORY_RETIREMENT_H_
#define FAULTLINE_TRANSPORT_MEMORY_RETIREMENT_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "transport/memory.h"
#include "transport/memory/list.h"

namespace faultline::internal {

// A region has a registration for each Revoke. They end in any order, but a
// caller gets OK only when the one that it ended and all before it are gone.
// For the context's owner only; it may outlive the context.
class Retirement {
 public:
  using Defer = std::function<void(std::function<void()>)>;

  // `defer` must stay valid until Orphan.
  explicit Retirement(const Defer* defer) : defer_(defer) {}

  // A new registration, with no MR yet. Returns its generation.
  uint64_t Begin();
  void NoteRegistered(uint64_t generation) { ++At(generation).live_mrs; }
  // The result of a try at deregistering one of its MRs.
  void NoteDeregistered(uint64_t generation, const absl::Status& status);
  // It has no user, so it will get no more MRs.
  void NoteUnused(uint64_t generation);
  // `done` may be null.
  void Await(uint64_t generation, Region::Done done);

  // The context is closed: no user counts any more, and no caller is kept
  // waiting for a first word.
  void Close();
  // It has gone, and callers are answered directly.
  void Orphan() { defer_ = nullptr; }

  ListLinks<Retirement> links;

 private:
  struct Entry {
    int live_mrs = 0;
    bool unused = false;
    absl::Status refusal = {};
  };
  struct Caller {
    uint64_t generation;
    Region::Done done;
    bool told_of_delay = false;
  };

  Entry& At(uint64_t generation);
  void Answer();

  const Defer* defer_;
  bool closed_ = false;
  // From the oldest that is not gone.
  uint64_t first_generation_ = 0;
  std::vector<Entry> entries_;
  std::vector<Caller> callers_;  // Oldest first.
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MEMORY_RETIREMENT_H_
