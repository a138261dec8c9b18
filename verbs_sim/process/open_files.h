// What a descriptor of a real thread leads to, and whether it is ready. The
// kernel is asked, through a copy, so files keep their real edge cases.
#ifndef FAULTLINE_VERBS_SIM_PROCESS_OPEN_FILES_H_
#define FAULTLINE_VERBS_SIM_PROCESS_OPEN_FILES_H_

#include <sys/stat.h>

#include <cstdint>

#include "verbs_sim/process/real_thread.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

// Lasts until the thread next runs.
class BorrowedFile {
 public:
  enum class Kind : uint8_t {
    kClosed,
    kImmediate,  // A file on disk, or a device that never makes a reader wait.
    kRandom,
    kOutside,  // A terminal, or one of the runner's own standard streams.
    kRunner,   // A socket of the drop-in: an event channel, or its line.
    kSocket,
    kPipe,
    kOther,  // An eventfd, an epoll set and the like.
  };

  BorrowedFile(RealThread& thread, int fd);

  Kind kind() const { return kind_; }
  int copy() const { return copy_; }

  // Those of `events` that poll would report.
  int ReadyFor(int events) const;
  bool IsNonBlocking() const;
  bool IsStream() const;
  bool IsWriteOnly() const;
  bool IsListening() const;
  bool IsEpollSet() const;
  bool is_socket() const { return S_ISSOCK(status_.st_mode); }
  // SO_RCVTIMEO or SO_SNDTIMEO; kNever if it has none.
  Nanos Timeout(int option) const;
  // False once the thread's own descriptor has been closed or replaced.
  bool IsStillOpen() const;

 private:
  RealThread* thread_;
  int fd_;
  int copy_;
  struct stat status_ = {};
  Kind kind_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_PROCESS_OPEN_FILES_H_
