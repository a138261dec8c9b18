// read, write, accept and their relatives. The kernel carries one out once it
// would not block. One that would block half way is carried out here, in
// pieces.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_TRANSFERS_H_
#define FAULTLINE_VERBS_SIM_PROCESS_TRANSFERS_H_

#include <sys/uio.h>

#include <cstddef>
#include <vector>

#include "verbs_sim/process/open_files.h"
#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/process/seccomp.h"
#include "verbs_sim/process/steps.h"
#include "verbs_sim/process/tcp.h"
#include "verbs_sim/process/waits.h"

namespace faultline::sim {

// Fills the thread's memory from its process's generator.
int64_t WriteRandomBytes(RealThread& thread, uint64_t address, size_t length);

class Transfers {
 public:
  Transfers(Waits& waits, Steps& steps, LoopbackTcp& tcp)
      : waits_(waits), steps_(steps), tcp_(tcp) {}

  // For CallFamily::kRead and kAccept; and for kWrite.
  Answer Read(RealThread& thread);
  Answer Write(RealThread& thread);

 private:
  class Buffers;

  Answer ReadInPieces(RealThread& thread, const BorrowedFile& file,
                      const Buffers& buffers, Nanos deadline);
  Answer WriteInPieces(RealThread& thread, const BorrowedFile& file,
                       const Buffers& buffers, bool blocks);
  // 0 once it is ready; otherwise the call's error.
  int64_t AwaitReady(RealThread& thread, const BorrowedFile& file, int events,
                     Nanos deadline);

  Waits& waits_;
  Steps& steps_;
  LoopbackTcp& tcp_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_TRANSFERS_H_
