// The Platform on Linux.
#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <memory>
#include <random>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "transport/platform/platform.h"
#include "transport/platform/socket_address.h"
#include "transport/platform/tsan.h"

namespace faultline {
namespace {

using internal::SocketAddress;

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr size_t kThreadNameLimit = 15;

std::atomic<uint64_t> process_generation = 0;

absl::StatusOr<int> Descriptor(int fd, absl::string_view call) {
  if (fd < 0) return absl::ErrnoToStatus(errno, call);
  return fd;
}

// Whatever ends a stream is kUnavailable: a caller may try again later.
absl::Status StreamError(absl::string_view call) {
  return absl::UnavailableError(absl::ErrnoToStatus(errno, call).message());
}

absl::StatusOr<size_t> Transferred(ssize_t count, absl::string_view call) {
  if (count >= 0) return static_cast<size_t>(count);
  if (errno == EAGAIN || errno == EINTR) return size_t{0};
  return StreamError(call);
}

void Enable(int socket, int level, int option) {
  const int on = 1;
  setsockopt(socket, level, option, &on, sizeof(on));
}

absl::StatusOr<std::string> AddressOf(int socket,
                                      decltype(&getsockname) query) {
  SocketAddress address;
  if (query(socket, address.get(), &address.length) != 0)
    return StreamError("socket address");
  return address.ToString();
}

struct ThreadStart {
  std::string name;
  std::function<void()> body;
};

void* RunThread(void* argument) {
  const std::unique_ptr<ThreadStart> start(static_cast<ThreadStart*>(argument));
  pthread_setname_np(pthread_self(), start->name.c_str());
  start->body();
  return nullptr;
}

class LinuxPlatform final : public Platform {
 public:
  LinuxPlatform() {
    pthread_atfork(nullptr, nullptr, [] { process_generation.fetch_add(1); });
  }

  absl::Time Now() override {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    // Unlike TimeFromTimespec, this is inline.
    return absl::FromUnixNanos(now.tv_sec * 1'000'000'000 + now.tv_nsec);
  }

  uint64_t Random() override {
    uint64_t value = 0;
    if (getentropy(&value, sizeof(value)) == 0) return value;
    std::random_device fallback;  // Some sandboxes forbid the system call.
    return uint64_t{fallback()} << 32 | fallback();
  }

  int Wait(absl::Span<pollfd> fds, absl::Time deadline,
           absl::string_view /*purpose*/) override {
    for (;;) {
      const timespec left =
          absl::ToTimespec(std::max(deadline - Now(), absl::ZeroDuration()));
      const int ready =
          ppoll(fds.data(), fds.size(),
                deadline == absl::InfiniteFuture() ? nullptr : &left, nullptr);
      if (ready >= 0 || errno != EINTR) return std::max(ready, 0);
    }
  }

  absl::Status SetNonBlocking(int fd) override {
    const int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) != 0)
      return absl::ErrnoToStatus(errno, "fcntl");
    return absl::OkStatus();
  }

  void Close(int fd) override { close(fd); }

  absl::StatusOr<int> CreateAlarm() override {
    return Descriptor(
        timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC),
        "timerfd_create");
  }

  void SetAlarm(int alarm, absl::Time time) override {
    itimerspec setting{};  // Zero disarms, so the past is one nanosecond.
    if (time != absl::InfiniteFuture()) {
      setting.it_value =
          absl::ToTimespec(std::max(time, absl::FromUnixNanos(1)));
    }
    timerfd_settime(alarm, TFD_TIMER_ABSTIME, &setting, nullptr);
  }

  absl::StatusOr<int> CreatePoller() override {
    return Descriptor(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  }

  absl::Status Watch(int poller, int fd, int events) override {
    epoll_event event{.events = static_cast<uint32_t>(events),
                      .data = {.fd = fd}};
    int result = epoll_ctl(poller, events == 0 ? EPOLL_CTL_DEL : EPOLL_CTL_MOD,
                           fd, &event);
    if (result != 0 && errno == ENOENT) {
      result = events == 0 ? 0 : epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event);
    }
    return result == 0 ? absl::OkStatus()
                       : absl::ErrnoToStatus(errno, "epoll_ctl");
  }

  int Ready(int poller, absl::Span<pollfd> fds) override {
    std::array<epoll_event, 64> events;
    const int count =
        epoll_wait(poller, events.data(),
                   static_cast<int>(std::min(events.size(), fds.size())), 0);
    for (int i = 0; i < count; ++i) {
      fds[i] = {.fd = events[i].data.fd,
                .revents = static_cast<int16_t>(events[i].events)};
    }
    return std::max(count, 0);
  }

  absl::StatusOr<std::string> Resolve(absl::string_view address) override {
    const auto parsed =
        SocketAddress::Parse(address, SocketAddress::Names::kLookUp);
    if (!parsed.ok()) return parsed.status();
    return parsed->ToString();
  }

  absl::StatusOr<int> Listen(absl::string_view address) override {
    auto parsed = SocketAddress::Parse(address, SocketAddress::Names::kLookUp);
    if (!parsed.ok()) return parsed.status();
    const int fd =
        socket(parsed->storage.ss_family, SOCK_STREAM | kSocketFlags, 0);
    if (fd < 0) return absl::ErrnoToStatus(errno, "socket");
    Enable(fd, SOL_SOCKET, SO_REUSEADDR);
    if (bind(fd, parsed->get(), parsed->length) == 0 &&
        listen(fd, SOMAXCONN) == 0)
      return fd;
    const int error = errno;
    close(fd);
    return absl::ErrnoToStatus(error,
                               absl::StrCat("cannot listen on ", address));
  }

  absl::StatusOr<int> Accept(int listener) override {
    const int fd = accept4(listener, nullptr, nullptr, kSocketFlags);
    if (fd < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED))
      return -1;
    if (fd >= 0) Enable(fd, IPPROTO_TCP, TCP_NODELAY);
    return Descriptor(fd, "accept");
  }

  absl::StatusOr<int> Connect(absl::string_view address) override {
    auto parsed = SocketAddress::Parse(address, SocketAddress::Names::kRefuse);
    if (!parsed.ok()) return parsed.status();
    const int fd =
        socket(parsed->storage.ss_family, SOCK_STREAM | kSocketFlags, 0);
    if (fd < 0) return absl::ErrnoToStatus(errno, "socket");
    Enable(fd, IPPROTO_TCP, TCP_NODELAY);
    if (connect(fd, parsed->get(), parsed->length) == 0 || errno == EINPROGRESS)
      return fd;
    absl::Status refused = StreamError("connect");
    close(fd);
    return refused;
  }

  absl::StatusOr<size_t> Read(int stream, absl::Span<char> buffer) override {
    const ssize_t count = recv(stream, buffer.data(), buffer.size(), 0);
    if (count == 0 && !buffer.empty())
      return absl::OutOfRangeError("the peer closed the stream");
    return Transferred(count, "recv");
  }

  absl::StatusOr<size_t> Write(int stream, absl::string_view bytes) override {
    return Transferred(send(stream, bytes.data(), bytes.size(), MSG_NOSIGNAL),
                       "send");
  }

  absl::StatusOr<std::string> LocalAddress(int socket) override {
    return AddressOf(socket, getsockname);
  }

  absl::StatusOr<std::string> PeerAddress(int stream) override {
    return AddressOf(stream, getpeername);
  }

  absl::Status StartThread(absl::string_view name,
                           std::function<void()> body) override {
    auto* const start = new ThreadStart{
        std::string(name.substr(0, kThreadNameLimit)), std::move(body)};
    // A library's thread must not take the signals that the program waits for.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int fatal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT})
      sigdelset(&blocked, fatal);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    pthread_t thread{};
    const int error = pthread_create(&thread, nullptr, RunThread, start);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (error != 0) {
      delete start;
      return absl::ErrnoToStatus(error, "pthread_create");
    }
    pthread_detach(thread);
    return absl::OkStatus();
  }

  const std::atomic<uint64_t>& ProcessGeneration() override {
    return process_generation;
  }

  uint64_t LockedMemoryLimit() override {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
        limit.rlim_cur == RLIM_INFINITY)
      return UINT64_MAX;
    return limit.rlim_cur;
  }

  absl::StatusOr<std::string> ReadSystemFile(absl::string_view path) override {
    const int fd = open(std::string(path).c_str(), O_RDONLY | O_CLOEXEC);
    if (fd < 0) return absl::ErrnoToStatus(errno, path);
    std::array<char, 4096> page;  // Sysfs gives at most one, in one read.
    const ssize_t count = read(fd, page.data(), page.size());
    const int error = errno;
    close(fd);
    if (count < 0) return absl::ErrnoToStatus(error, path);
    return std::string(page.data(), count);
  }

  std::string ResolveSystemLink(absl::string_view path) override {
    std::error_code error;
    return std::filesystem::canonical(std::string(path), error);
  }

  std::vector<std::string> InterfaceAddresses() override {
    ifaddrs* list = nullptr;
    if (getifaddrs(&list) != 0) return {};
    std::vector<std::string> addresses;
    for (const ifaddrs* item = list; item != nullptr; item = item->ifa_next) {
      const sockaddr* any = item->ifa_addr;
      if (any == nullptr) continue;
      const void* bytes = nullptr;
      if (any->sa_family == AF_INET) {
        bytes = &reinterpret_cast<const sockaddr_in*>(any)->sin_addr;
      } else if (any->sa_family == AF_INET6) {
        bytes = &reinterpret_cast<const sockaddr_in6*>(any)->sin6_addr;
      } else {
        continue;
      }
      std::array<char, INET6_ADDRSTRLEN> text = {};
      inet_ntop(any->sa_family, bytes, text.data(), text.size());
      addresses.emplace_back(text.data());
    }
    freeifaddrs(list);
    return addresses;
  }
};

}  // namespace

Platform& RealPlatform() {
  static auto* const platform = faultline::internal::NewStatic<LinuxPlatform>();
  return *platform;
}

}  // namespace faultline
