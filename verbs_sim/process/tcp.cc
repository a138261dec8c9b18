#include "verbs_sim/process/tcp.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "verbs_sim/process/namespaces.h"
#include "verbs_sim/process/system_calls.h"

namespace faultline::sim {
namespace {

constexpr uint16_t kFirstPort = 32768;
constexpr uint16_t kPorts = 28232;
constexpr uint16_t kClosedPort = 1;
constexpr size_t kMostHeldBytes = 1 << 20;
constexpr Nanos kConnectTimeout = 127 * kSecond;
constexpr Nanos kRetryInterval = kMillisecond;

// An address is the bytes of a sockaddr_in or sockaddr_in6, which agree on
// where the family and the port are. One of any other family is empty.
sockaddr_in HeadOf(const std::string& address) {
  sockaddr_in head = {};
  address.copy(reinterpret_cast<char*>(&head), sizeof(head));
  return head;
}

std::string IfInternet(std::string address) {
  const int family = HeadOf(address).sin_family;
  if (address.size() < sizeof(sockaddr_in)) return "";
  return family == AF_INET || family == AF_INET6 ? address : "";
}

uint16_t PortIn(const std::string& address) {
  return ntohs(HeadOf(address).sin_port);
}

std::string WithPort(std::string address, uint16_t port) {
  port = htons(port);
  std::memcpy(&address[offsetof(sockaddr_in, sin_port)], &port, sizeof(port));
  return address;
}

std::string AddressOf(int socket, decltype(&getsockname) get) {
  std::string address(sizeof(sockaddr_in6), '\0');
  auto length = static_cast<socklen_t>(address.size());
  get(socket, reinterpret_cast<sockaddr*>(address.data()), &length);
  return IfInternet(address);
}

std::string AddressArgument(const RealThread& thread) {
  std::string address(
      std::min<size_t>(thread.argument(2) & UINT32_MAX, sizeof(sockaddr_in6)),
      '\0');
  thread.Read(thread.argument(1), address.data(), address.size());
  return IfInternet(address);
}

// Each returns 0 or an errno.
int Use(decltype(&connect) call, int socket, const std::string& address) {
  return call(socket, reinterpret_cast<const sockaddr*>(address.data()),
              static_cast<socklen_t>(address.size())) == 0
             ? 0
             : errno;
}

// Resets the connection, or gives up on making it.
int Disconnect(int socket) {
  return Use(connect, socket, std::string(sizeof(sockaddr), '\0'));
}

// Starts a connection that gets no answer.
int ConnectToNobody(int socket, std::string address) {
  const bool v4 = HeadOf(address).sin_family == AF_INET;
  inet_pton(v4 ? AF_INET : AF_INET6,
            absl::StrCat(v4 ? "" : "::ffff:", kSilentAddress).c_str(),
            &address[v4 ? offsetof(sockaddr_in, sin_addr)
                        : offsetof(sockaddr_in6, sin6_addr)]);
  return Use(connect, socket, address);
}

}  // namespace

LoopbackTcp::Ports LoopbackTcp::PortsOf(int socket) {
  return {PortIn(AddressOf(socket, getsockname)),
          PortIn(AddressOf(socket, getpeername))};
}

LoopbackTcp::End* LoopbackTcp::EndOf(const BorrowedFile& file) {
  if (file.kind() != BorrowedFile::Kind::kSocket ||
      (faults_ == nullptr && cuts_.empty() && !timer_.pending())) {
    return nullptr;
  }
  const auto found = ends_.find(PortsOf(file.copy()));
  return found == ends_.end() ? nullptr : &found->second;
}

bool LoopbackTcp::IsCut(const End& end) const {
  return cuts_.contains({end.host, end.peer}) ||
         cuts_.contains({end.peer, end.host}) ||
         cuts_.contains({end.host, ""}) || cuts_.contains({end.peer, ""});
}

bool LoopbackTcp::MustWait(const End& end) const {
  return IsCut(end) || end.held_until > waits_.now();
}

void LoopbackTcp::Keep(End& end, int socket) {
  if (!end.socket.valid()) end.socket = remote::Fd(dup(socket));
  waits_.scheduler().Set(timer_, waits_.now());
}

// The kernel would choose at random.
int LoopbackTcp::BindNextPort(int socket, std::string address) {
  int error = EADDRINUSE;
  for (int tries = 0; error == EADDRINUSE && tries < kPorts; ++tries) {
    address = WithPort(std::move(address), kFirstPort + ports_given_);
    ports_given_ = (ports_given_ + 1) % kPorts;
    error = Use(bind, socket, address);
  }
  return error;
}

void LoopbackTcp::NoteFull(const BorrowedFile& file) {
  was_full_ = was_full_ || !AddressOf(file.copy(), getsockname).empty();
}

void LoopbackTcp::BindIfUnbound(const BorrowedFile& file) {
  const std::string own = AddressOf(file.copy(), getsockname);
  if (!own.empty() && PortIn(own) == 0) BindNextPort(file.copy(), own);
}

Answer LoopbackTcp::Call(RealThread& thread) {
  const BorrowedFile file(thread, thread.int_argument(0));
  if (file.kind() < BorrowedFile::Kind::kSocket) return kPassOn;
  const int number = thread.call.number;
  const std::string own = AddressOf(file.copy(), getsockname);
  if (number == SYS_close || number == SYS_shutdown) {
    steps_.Before(thread, FindSystemCall(number)->name);
    waits_.scheduler().Notify(kNoHost);
    End* const end = thread.dead() ? nullptr : EndOf(file);
    if (end == nullptr || !end->socket.valid()) return kPassOn;
    if (number == SYS_shutdown) {
      end->held.emplace_back();
      return thread.argument(1) == SHUT_WR ? Answer(0) : kPassOn;
    }
    // While we keep the socket, it stays in the program's epoll sets.
    waits_.Spend(thread, end->held_until - waits_.now());
    return kPassOn;
  }
  if (number != SYS_bind) steps_.Before(thread, FindSystemCall(number)->name);
  if (own.empty() || thread.dead()) return kPassOn;
  const std::string address =
      number == SYS_listen ? own : AddressArgument(thread);
  if (address.empty()) return kPassOn;
  if (number == SYS_bind) {
    return PortIn(address) == 0 ? Answer(-BindNextPort(file.copy(), address))
                                : kPassOn;
  }
  BindIfUnbound(file);
  if (!file.IsStream()) return kPassOn;
  if (number == SYS_connect) return Connect(thread, file, address);
  listeners_[PortsOf(file.copy()).first] = thread.Host();
  // A connection that found the backlog full would be tried again in real time.
  return listen(file.copy(), SOMAXCONN) == 0 ? 0 : -errno;
}

Answer LoopbackTcp::Connect(RealThread& thread, const BorrowedFile& file,
                            std::string address) {
  const auto listener = listeners_.find(PortIn(address));
  const auto [own_port, peer_port] = PortsOf(file.copy());
  if (listener == listeners_.end() || peer_port != 0) return kPassOn;
  End& end = ends_[{own_port, listener->first}];
  if (!end.destination.empty()) return -EALREADY;
  end = {.host = thread.Host(), .peer = listener->second};
  ends_[{listener->first, own_port}] = {end.peer, end.host,
                                        BootstrapKind::kReply};
  const BootstrapFate fate =
      faults_ == nullptr
          ? BootstrapFate{}
          : faults_->Decide({BootstrapKind::kConnect, end.host, end.peer});
  end.held_until = waits_.now() + absl::ToInt64Nanoseconds(fate.delay);
  if (fate.action != BootstrapFate::kPass) {
    address = WithPort(std::move(address), kClosedPort);
    return -Use(connect, file.copy(), address);
  }
  if (!MustWait(end)) return kPassOn;

  if (file.IsNonBlocking() &&
      ConnectToNobody(file.copy(), address) == EINPROGRESS) {
    end.destination = std::move(address);
    Keep(end, file.copy());
    return -EINPROGRESS;
  }
  const Nanos limit = file.Timeout(SO_SNDTIMEO);
  waits_.scheduler().At(end.held_until, [] {});
  switch (waits_.Await(thread, [&] { return !MustWait(end); },
                       waits_.After(std::min(limit, kConnectTimeout)),
                       {.kind = WaitKind::kSystemCall, .what = "connect"})) {
    case Waits::kReady:
      return kPassOn;
    case Waits::kTimedOut:
      return limit < kConnectTimeout ? -EINPROGRESS : -ETIMEDOUT;
    default:
      return kRestartIfAsked;
  }
}

bool LoopbackTcp::LosesWrite(const BorrowedFile& file) {
  End* const end = EndOf(file);
  if (end == nullptr || faults_ == nullptr) return false;
  const BootstrapFate fate =
      faults_->Decide({end->writes, end->host, end->peer});
  end->held_until = std::max(
      end->held_until, waits_.now() + absl::ToInt64Nanoseconds(fate.delay));
  if (fate.action == BootstrapFate::kCut) shutdown(file.copy(), SHUT_RDWR);
  if (fate.action == BootstrapFate::kRefuse) Disconnect(file.copy());
  return fate.action != BootstrapFate::kPass;
}

Answer LoopbackTcp::HoldBack(const BorrowedFile& file,
                             const std::string& bytes) {
  End* const end = EndOf(file);
  if (end == nullptr || (!MustWait(*end) && end->held.empty())) return kPassOn;
  if (!HasRoom(file)) return -EAGAIN;
  Keep(*end, file.copy());
  end->held_bytes += end->held.emplace_back(bytes).size();
  return bytes.size();
}

bool LoopbackTcp::HasRoom(const BorrowedFile& file) {
  const End* const end = EndOf(file);
  return end == nullptr || end->held_bytes < kMostHeldBytes;
}

void LoopbackTcp::Cut(const std::string& host, const std::string& peer,
                      const std::vector<RealProcess*>& processes) {
  cuts_.emplace(host, peer);
  for (const RealProcess* process : processes) {
    const RealThread& thread = *process->threads.front();
    for (const int fd : thread.Descriptors()) {
      const remote::Fd copy = thread.CopyDescriptor(fd);
      const auto found = ends_.find(PortsOf(copy.get()));
      if (found != ends_.end() && IsCut(found->second)) {
        Keep(found->second, copy.get());
      }
    }
  }
}

void LoopbackTcp::Heal(const std::string& host, const std::string& peer) {
  cuts_.erase({host, peer});
  Release();
}

void LoopbackTcp::HealPartitions() {
  std::erase_if(cuts_, [](const auto& cut) { return !cut.second.empty(); });
  Release();
}

// Sends on what need wait no longer.
void LoopbackTcp::Release() {
  Nanos next = kNever;
  for (auto& [ports, end] : ends_) {
    if (!end.socket.valid() || IsCut(end)) continue;
    if (MustWait(end)) {
      next = std::min(next, end.held_until);
      continue;
    }
    const int socket = end.socket.get();
    if (!end.destination.empty()) {
      Disconnect(socket);
      int error = 0;  // Reading it clears what that has left.
      socklen_t length = sizeof(error);
      getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length);
      Use(connect, socket, std::exchange(end.destination, ""));
    }
    while (!end.held.empty()) {
      std::string& bytes = end.held.front();
      if (bytes.empty()) shutdown(socket, SHUT_WR);
      const ssize_t sent =
          send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent < 0 && errno == EAGAIN) break;
      const size_t gone = sent < 0 ? bytes.size() : static_cast<size_t>(sent);
      end.held_bytes -= gone;
      if (bytes.erase(0, gone).empty()) end.held.pop_front();
    }
    if (end.held.empty()) {
      end.socket = {};
    } else {
      next = std::min(next, waits_.now() + kRetryInterval);
    }
  }
  if (next != kNever) waits_.scheduler().Set(timer_, next);
}

}  // namespace faultline::sim
