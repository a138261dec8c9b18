#include "verbs_sim/os/simulated_platform.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace faultline::sim {
namespace {

// Saturates: the infinite future is kNever.
Nanos ToNanos(absl::Time time) { return absl::ToUnixNanos(time); }

class Alarm final : public OpenFile, public Timer {
 public:
  Alarm(Core& core, Descriptors& descriptors)
      : core_(core), descriptors_(descriptors) {}

  void Set(Nanos time) {
    const bool due = time <= core_.now();
    if (due || time == kNever) {
      Cancel();
    } else {
      core_.scheduler().Set(*this, time);
    }
    descriptors_.SetReadable(fd, due);
  }

 private:
  void Fire() override { descriptors_.SetReadable(fd, true); }

  Core& core_;
  Descriptors& descriptors_;
};

class SimulatedPlatform final : public Platform {
 public:
  SimulatedPlatform(Core& core, Descriptors& descriptors, SystemInfo& system,
                    BootstrapNetwork& network, HostId host)
      : core_(core),
        descriptors_(descriptors),
        system_(system),
        network_(network),
        host_(host) {}

  absl::Time Now() override {
    CountPoll(WaitKind::kClock);
    return absl::FromUnixNanos(core_.now());
  }

  uint64_t Random() override { return core_.choices().Bits(); }

  int Wait(absl::Span<pollfd> fds, absl::Time deadline,
           absl::string_view purpose) override {
    return std::max(0,
                    descriptors_.Wait(host_, fds, ToNanos(deadline), purpose));
  }

  absl::Status SetNonBlocking(int fd) override {
    if (descriptors_.SetNonBlocking(fd)) return absl::OkStatus();
    return absl::ErrnoToStatus(EBADF, "fcntl");
  }

  void Close(int fd) override { network_.Close(fd); }

  absl::StatusOr<int> CreateAlarm() override {
    return descriptors_.Open(host_, "alarm",
                             std::make_unique<Alarm>(core_, descriptors_));
  }

  void SetAlarm(int alarm, absl::Time time) override {
    if (Alarm* const found = descriptors_.Get<Alarm>(alarm)) {
      found->Set(ToNanos(time));
    }
  }

  absl::StatusOr<int> CreatePoller() override {
    return descriptors_.OpenPoller(host_);
  }

  absl::Status Watch(int poller, int fd, int events) override {
    const int error = descriptors_.Watch(poller, fd, events);
    return error == 0 ? absl::OkStatus()
                      : absl::ErrnoToStatus(error, "epoll_ctl");
  }

  int Ready(int poller, absl::Span<pollfd> fds) override {
    CountPoll(WaitKind::kDescriptor);
    return descriptors_.Ready(poller, fds);
  }

  absl::StatusOr<std::string> Resolve(absl::string_view address) override {
    return network_.Resolve(address);
  }

  absl::StatusOr<int> Listen(absl::string_view address) override {
    return network_.Listen(host_, address);
  }

  absl::StatusOr<int> Accept(int listener) override {
    CountPoll(WaitKind::kAccept);
    return network_.Accept(listener);
  }

  absl::StatusOr<int> Connect(absl::string_view address) override {
    return network_.Connect(host_, address);
  }

  absl::StatusOr<size_t> Read(int stream, absl::Span<char> buffer) override {
    CountPoll(WaitKind::kRead);
    return network_.Read(stream, buffer);
  }

  absl::StatusOr<size_t> Write(int stream, absl::string_view bytes) override {
    CountPoll(WaitKind::kWrite);
    return network_.Write(stream, bytes);
  }

  absl::StatusOr<std::string> LocalAddress(int socket) override {
    return network_.LocalAddress(socket);
  }

  absl::StatusOr<std::string> PeerAddress(int stream) override {
    return network_.PeerAddress(stream);
  }

  absl::Status StartThread(absl::string_view name,
                           std::function<void()> body) override {
    core_.scheduler().Spawn(host_, name, TaskRole::kThread, std::move(body));
    return absl::OkStatus();
  }

  // A test that really forks has copied the world too.
  const std::atomic<uint64_t>& ProcessGeneration() override {
    return RealPlatform().ProcessGeneration();
  }

  uint64_t LockedMemoryLimit() override {
    return system_.LockedMemoryLimit(host_);
  }

  absl::StatusOr<std::string> ReadSystemFile(absl::string_view path) override {
    std::optional<std::string> text = system_.ReadSystemFile(host_, path);
    if (!text.has_value()) return absl::ErrnoToStatus(ENOENT, path);
    return *std::move(text);
  }

  std::vector<std::string> InterfaceAddresses() override {
    return system_.InterfaceAddresses(host_);
  }

 private:
  void CountPoll(WaitKind kind) { core_.scheduler().CountPoll(host_, kind); }

  Core& core_;
  Descriptors& descriptors_;
  SystemInfo& system_;
  BootstrapNetwork& network_;
  const HostId host_;
};

}  // namespace

std::unique_ptr<Platform> NewSimulatedPlatform(Core& core,
                                               Descriptors& descriptors,
                                               SystemInfo& system,
                                               BootstrapNetwork& network,
                                               HostId host) {
  return std::make_unique<SimulatedPlatform>(core, descriptors, system, network,
                                             host);
}

}  // namespace faultline::sim
