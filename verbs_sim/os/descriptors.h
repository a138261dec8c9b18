// The descriptors of a world: what poll waits for.
#ifndef FAULTLINE_VERBS_SIM_OS_DESCRIPTORS_H_
#define FAULTLINE_VERBS_SIM_OS_DESCRIPTORS_H_

#include <poll.h>

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "verbs_sim/world/finding.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

class Core;

// What stands behind a descriptor, and is destroyed when that is closed.
class OpenFile {
 public:
  virtual ~OpenFile() = default;

  int fd = -1;  // Set by Descriptors::Open.
};

// Readiness is level-triggered. Numbers are reused at once, as the kernel's
// are; those that are not descriptors of the process are far above any that is.
class Descriptors {
 public:
  explicit Descriptors(Core& core);
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors();

  // For a completion channel or an async_fd, such as the "channel" that is
  // named "client/channel1". It is a descriptor of the process too if the
  // world's options say so. Returns -1 and sets errno when the process has none
  // left. `kind` must outlive the descriptor.
  int OpenForVerbs(absl::string_view kind, std::string name);
  // For the platform of `host`: a "stream", an "alarm".
  int Open(HostId host, absl::string_view kind, std::unique_ptr<OpenFile> file);
  void Close(int fd);
  bool IsOpen(int fd) const { return Find(fd) != nullptr; }

  // Those of the platform of `host`, each followed by a space.
  std::string NamesOpenOn(HostId host) const;

  // Null unless `fd` is open and its file is a T.
  template <typename T>
  T* Get(int fd) const {
    static_assert(std::is_final_v<T>);
    OpenFile* const file = FileOf(fd);
    return file != nullptr && typeid(*file) == typeid(T) ? static_cast<T*>(file)
                                                         : nullptr;
  }

  // Both wake whoever waits. `events` is a mask of POLLIN, POLLOUT and so on.
  // Each SetReadable(fd, true) is an edge to EPOLLET, so call it for a new
  // event, and never for one that a read has left behind.
  void SetReadable(int fd, bool readable) {
    SetReady(fd, readable ? POLLIN : 0);
  }
  void SetReady(int fd, int events);
  // Calls `observer` at each SetReadable(fd, true), even if `fd` already was,
  // and whenever a descriptor ceases to be readable.
  void OnReadable(std::function<void(int fd, bool readable)> observer);

  bool SetNonBlocking(int fd);
  // What a read(2) of `fd` does before it takes an event. Returns 0 once `fd`
  // is readable, EAGAIN if it is non-blocking and is not, EBADF if it was
  // closed, or EDEADLK after a hang. Other code may run meanwhile.
  int AwaitReadable(int fd);

  // As poll(2), without waiting.
  int Poll(absl::Span<pollfd> fds) const;
  // As poll(2), for code on `host`; -1 after a hang. With no `purpose`, a hang
  // names the descriptors.
  int Wait(HostId host, absl::Span<pollfd> fds, Nanos deadline,
           absl::string_view purpose);
  // A wait for those of `fds` that are the world's, as a hang names it.
  TaskWait Describe(absl::Span<const pollfd> fds) const;

  // As Platform's pollers. Watch returns 0 or an errno.
  int OpenPoller(HostId host);
  int Watch(int poller, int fd, int events);
  int Ready(int poller, absl::Span<pollfd> fds);

 private:
  struct Entry;
  struct Membership;
  struct Poller;

  Entry* Find(int fd) const;
  OpenFile* FileOf(int fd) const;
  Entry& NewEntry(HostId host, absl::string_view kind, std::string name = "");
  void Update(Entry& entry, int events);
  void UpdateMembership(Entry& member, Membership& membership);
  void Unwatch(Entry& member, Entry& poller);
  bool Reaches(const Entry& member, const Entry& poller) const;

  Core& core_;
  std::vector<std::unique_ptr<Entry>> entries_;  // Closed ones too.
  std::vector<Entry*> closed_;
  absl::flat_hash_map<int, Entry*> real_;
  std::function<void(int, bool)> observer_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_OS_DESCRIPTORS_H_
