#include "faults/testing/fallible_platform.h"

#include <atomic>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "faults/testing/cell.h"

namespace faultline::faults {
namespace {

class FalliblePlatform final : public Platform {
 public:
  explicit FalliblePlatform(Platform& below) : below_(below) {}

  absl::Status SetNonBlocking(int fd) override {
    return Try("set_non_blocking", &Platform::SetNonBlocking, fd);
  }
  absl::StatusOr<int> CreateAlarm() override {
    return Try("create_alarm", &Platform::CreateAlarm);
  }
  absl::StatusOr<int> CreatePoller() override {
    return Try("create_poller", &Platform::CreatePoller);
  }
  absl::Status Watch(int poller, int fd, int events) override {
    // Removing a member needs no memory.
    return events == 0 ? below_.Watch(poller, fd, events)
                       : Try("watch", &Platform::Watch, poller, fd, events);
  }
  absl::StatusOr<std::string> Resolve(absl::string_view address) override {
    return Try("resolve", &Platform::Resolve, address);
  }
  absl::StatusOr<int> Listen(absl::string_view address) override {
    return Try("listen", &Platform::Listen, address);
  }
  absl::StatusOr<int> Accept(int listener) override {
    return Try("accept", &Platform::Accept, listener);
  }
  absl::StatusOr<int> Connect(absl::string_view address) override {
    return Try("connect", &Platform::Connect, address);
  }
  absl::StatusOr<std::string> LocalAddress(int socket) override {
    return Try("local_address", &Platform::LocalAddress, socket);
  }
  absl::StatusOr<std::string> PeerAddress(int stream) override {
    return Try("peer_address", &Platform::PeerAddress, stream);
  }
  absl::Status StartThread(absl::string_view name,
                           std::function<void()> body) override {
    return Try("start_thread", &Platform::StartThread, name, std::move(body));
  }
  absl::StatusOr<std::string> ReadSystemFile(absl::string_view path) override {
    return Try("read_system_file", &Platform::ReadSystemFile, path);
  }

  absl::Time Now() override { return below_.Now(); }
  uint64_t Random() override { return below_.Random(); }
  int Wait(absl::Span<pollfd> fds, absl::Time deadline,
           absl::string_view purpose) override {
    return below_.Wait(fds, deadline, purpose);
  }
  void Close(int fd) override { below_.Close(fd); }
  void SetAlarm(int alarm, absl::Time time) override {
    below_.SetAlarm(alarm, time);
  }
  int Ready(int poller, absl::Span<pollfd> fds) override {
    return below_.Ready(poller, fds);
  }
  absl::StatusOr<size_t> Read(int stream, absl::Span<char> buffer) override {
    return below_.Read(stream, buffer);
  }
  absl::StatusOr<size_t> Write(int stream, absl::string_view bytes) override {
    return below_.Write(stream, bytes);
  }
  const std::atomic<uint64_t>& ProcessGeneration() override {
    return below_.ProcessGeneration();
  }
  uint64_t LockedMemoryLimit() override { return below_.LockedMemoryLimit(); }
  std::vector<std::string> InterfaceAddresses() override {
    return below_.InterfaceAddresses();
  }

 private:
  template <typename Result, typename... Params, typename... Args>
  Result Try(absl::string_view point, Result (Platform::*call)(Params...),
             Args&&... args) {
    if (FaultPoint(point)) {
      return absl::ResourceExhaustedError(
          absl::StrCat(point, ": failed by the plan"));
    }
    return (below_.*call)(std::forward<Args>(args)...);
  }

  Platform& below_;
};

}  // namespace

std::unique_ptr<Platform> NewFalliblePlatform(Platform& below) {
  return std::make_unique<FalliblePlatform>(below);
}

}  // namespace faultline::faults
