// The descriptors of a world: what poll waits for.
#ifndef FAULTLINE_VERBS_SIM_WORLD_DESCRIPTORS_H_
#define FAULTLINE_VERBS_SIM_WORLD_DESCRIPTORS_H_

#include <poll.h>

#include <functional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "verbs_sim/world/types.h"

namespace faultline::sim {

class Core;

class Descriptors {
 public:
  explicit Descriptors(Core& core);
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors();

  // For a completion channel or an async_fd, named as in "client/channel1". It
  // is a descriptor of the process too if the world's options say so. Returns
  // -1 and sets errno when the process has none left.
  int OpenForVerbs(std::string name);
  void Close(int fd);

  // Level-triggered. Wakes whoever waits.
  void SetReadable(int fd, bool readable);

  // What a read(2) of `fd` does before it takes an event. Returns 0 once `fd`
  // is readable, EAGAIN if it is non-blocking and is not, EBADF if it was
  // closed, or EDEADLK after a hang. Other code may run meanwhile.
  int AwaitReadable(int fd);

 private:
  Core& core_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_DESCRIPTORS_H_
