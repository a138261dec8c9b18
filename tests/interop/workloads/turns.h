// A platform on which threads take turns: one runs until it waits. A workload's
// hosts share their history, and need no other lock. The NIC and the
// transport's own threads still run beside them.
#ifndef FAULTLINE_TESTS_INTEROP_WORKLOADS_TURNS_H_
#define FAULTLINE_TESTS_INTEROP_WORKLOADS_TURNS_H_

#include <poll.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "transport/platform/platform.h"

namespace faultline::workloads {

class Turns final : public Platform {
 public:
  explicit Turns(Platform& below) : below_(below) {}

  void Take(const std::function<void()>& body) {
    const std::lock_guard<std::mutex> lock(turn_);
    takes_turns_ = true;
    body();
    takes_turns_ = false;
  }

  int Wait(absl::Span<pollfd> fds, absl::Time deadline,
           absl::string_view purpose) override {
    if (takes_turns_) turn_.unlock();
    const int ready = below_.Wait(fds, deadline, purpose);
    if (takes_turns_) turn_.lock();
    return ready;
  }

  // clang-format off
#define FAULTLINE_PASS(Result, Method, params, args) \
  Result Method params override { return below_.Method args; }
  FAULTLINE_PASS(absl::Time, Now, (), ())
  FAULTLINE_PASS(uint64_t, Random, (), ())
  FAULTLINE_PASS(absl::Status, SetNonBlocking, (int fd), (fd))
  FAULTLINE_PASS(void, Close, (int fd), (fd))
  FAULTLINE_PASS(absl::StatusOr<int>, CreateAlarm, (), ())
  FAULTLINE_PASS(void, SetAlarm, (int alarm, absl::Time time), (alarm, time))
  FAULTLINE_PASS(absl::StatusOr<int>, CreatePoller, (), ())
  FAULTLINE_PASS(absl::Status, Watch, (int poller, int fd, int events), (poller, fd, events))
  FAULTLINE_PASS(int, Ready, (int poller, absl::Span<pollfd> fds), (poller, fds))
  FAULTLINE_PASS(absl::StatusOr<std::string>, Resolve, (absl::string_view address), (address))
  FAULTLINE_PASS(absl::StatusOr<int>, Listen, (absl::string_view address), (address))
  FAULTLINE_PASS(absl::StatusOr<int>, Accept, (int listener), (listener))
  FAULTLINE_PASS(absl::StatusOr<int>, Connect, (absl::string_view address), (address))
  FAULTLINE_PASS(absl::StatusOr<size_t>, Read, (int stream, absl::Span<char> buffer), (stream, buffer))
  FAULTLINE_PASS(absl::StatusOr<size_t>, Write, (int stream, absl::string_view bytes), (stream, bytes))
  FAULTLINE_PASS(absl::StatusOr<std::string>, LocalAddress, (int socket), (socket))
  FAULTLINE_PASS(absl::StatusOr<std::string>, PeerAddress, (int stream), (stream))
  FAULTLINE_PASS(absl::Status, StartThread, (absl::string_view name, std::function<void()> body), (name, std::move(body)))
  FAULTLINE_PASS(const std::atomic<uint64_t>&, ProcessGeneration, (), ())
  FAULTLINE_PASS(uint64_t, LockedMemoryLimit, (), ())
  FAULTLINE_PASS(absl::StatusOr<std::string>, ReadSystemFile, (absl::string_view path), (path))
  FAULTLINE_PASS(std::vector<std::string>, InterfaceAddresses, (), ())
#undef FAULTLINE_PASS
  // clang-format on

 private:
  static inline thread_local bool takes_turns_ = false;

  Platform& below_;
  std::mutex turn_;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_INTEROP_WORKLOADS_TURNS_H_
