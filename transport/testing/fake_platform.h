// A platform for unit tests: a clock that the test moves, and nothing else.
#ifndef FAULTLINE_TRANSPORT_TESTING_FAKE_PLATFORM_H_
#define FAULTLINE_TRANSPORT_TESTING_FAKE_PLATFORM_H_

#include <poll.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "transport/platform/platform.h"

namespace faultline::internal {

// No descriptor is ever ready, and sockets and threads are refused.
class FakePlatform final : public Platform {
 public:
  void Advance(absl::Duration duration) { now_ += duration; }

  absl::Time Now() override { return now_; }
  uint64_t Random() override { return random_ += 0x9e3779b97f4a7c15; }
  int Wait(absl::Span<pollfd>, absl::Time, absl::string_view) override {
    return 0;
  }
  absl::Status SetNonBlocking(int) override { return absl::OkStatus(); }
  void Close(int) override {}
  absl::StatusOr<int> CreateAlarm() override { return ++last_fd_; }
  void SetAlarm(int, absl::Time) override {}
  absl::StatusOr<int> CreatePoller() override { return ++last_fd_; }
  absl::Status Watch(int, int, int) override { return absl::OkStatus(); }
  int Ready(int, absl::Span<pollfd>) override { return 0; }
  const std::atomic<uint64_t>& ProcessGeneration() override { return process_; }
  uint64_t LockedMemoryLimit() override { return UINT64_MAX; }

  absl::StatusOr<std::string> Resolve(absl::string_view) override {
    return Refusal();
  }
  absl::StatusOr<int> Listen(absl::string_view) override { return Refusal(); }
  absl::StatusOr<int> Accept(int) override { return Refusal(); }
  absl::StatusOr<int> Connect(absl::string_view) override { return Refusal(); }
  absl::StatusOr<size_t> Read(int, absl::Span<char>) override {
    return Refusal();
  }
  absl::StatusOr<size_t> Write(int, absl::string_view) override {
    return Refusal();
  }
  absl::StatusOr<std::string> LocalAddress(int) override { return Refusal(); }
  absl::StatusOr<std::string> PeerAddress(int) override { return Refusal(); }
  absl::Status StartThread(absl::string_view, std::function<void()>) override {
    return Refusal();
  }
  absl::StatusOr<std::string> ReadSystemFile(absl::string_view) override {
    return Refusal();
  }

 private:
  static absl::Status Refusal() {
    return absl::UnimplementedError("the fake platform has only a clock");
  }

  absl::Time now_ = absl::UnixEpoch();
  uint64_t random_ = 0;
  int last_fd_ = 0;
  std::atomic<uint64_t> process_{0};
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_TESTING_FAKE_PLATFORM_H_
