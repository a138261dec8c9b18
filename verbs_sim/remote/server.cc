#include "verbs_sim/remote/server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"

namespace faultline::sim::remote {
namespace {

// Calls come in bursts, and waking the runner costs more than this.
constexpr int64_t kLingerNanos = 25'000;
// How often a busy runner looks at its descriptors.
constexpr int64_t kBusyPollNanos = 500'000;

std::string TextOf(Name name) {
  name.back() = '\0';
  return name.data();
}

}  // namespace

void Session::Attach(int fd) {
  mailbox->has_descriptor = SendMessage(socket.get(), "!", 1, {fd});
}

void Session::Announce() {
  ++mailbox->news;
  if (mailbox->napping != 0) {
    mailbox->napping = 0;
    FutexWake(mailbox->napping);
  }
}

absl::StatusOr<std::unique_ptr<Server>> Server::Create(
    const std::string& directory, Handler& handler) {
  std::unique_ptr<Server> server(new Server(handler));
  server->shared_file_ = SharedMemory<SharedState>::NewFile();
  server->shared_ = SharedMemory<SharedState>(server->shared_file_);
  if (server->shared_.get() == nullptr) return SystemError("share memory");
  server->shared_->epoch_ns = MonotonicNanos();
  server->shared_->cq_flags[SharedState::kNoFlag] = true;

  const Fd place(open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  const sockaddr_un address = SocketAddressIn(place);
  server->poller_ = Fd(epoll_create1(EPOLL_CLOEXEC));
  server->listener_ =
      Fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int listener = server->listener_.get();
  if (!server->poller_.valid() ||
      bind(listener, reinterpret_cast<const sockaddr*>(&address),
           sizeof(address)) != 0 ||
      listen(listener, SOMAXCONN) != 0) {
    return SystemError(absl::StrCat("listen in ", directory));
  }
  server->Watch(listener, [self = server.get()] { self->Accept(); });
  return server;
}

void Server::Watch(int fd, std::function<void()> on_readable) {
  epoll_event event = {.events = EPOLLIN, .data = {.fd = fd}};
  epoll_ctl(poller_.get(), EPOLL_CTL_ADD, fd, &event);
  watched_[fd] = std::move(on_readable);
}

void Server::Unwatch(int fd) {
  epoll_ctl(poller_.get(), EPOLL_CTL_DEL, fd, nullptr);
  watched_.erase(fd);
}

void Server::Accept() {
  const int fd =
      accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (fd < 0) return;
  strangers_[fd] = Fd(fd);
  Watch(fd, [this, fd] { Greet(fd); });
}

void Server::Greet(int fd) {
  JoinRequest request = {.version = 0};
  std::vector<Fd> files;
  const ssize_t size = ReceiveMessage(fd, &request, sizeof(request), files);
  if (size < 0 && errno == EAGAIN) return;
  auto session = std::make_unique<Session>();
  session->socket = std::move(strangers_.extract(fd).mapped());
  Unwatch(fd);
  if (size <= 0) return;

  const absl::Status status =
      Open(*session, request, files.empty() ? Fd() : std::move(files[0]));
  if (!status.ok()) {
    const JoinReply reply = {.refusal = ToName(std::string(status.message()))};
    SendMessage(fd, &reply, sizeof(reply));
    return;
  }
  Session& joined = *sessions_.emplace_back(std::move(session));
  Watch(fd, [this, &joined] { Hear(joined); });
}

absl::Status Server::Open(Session& session, const JoinRequest& request,
                          Fd memory) {
  if (request.version != kProtocolVersion) {
    return absl::FailedPreconditionError(
        "the drop-in library and faultline are of different releases");
  }
  ucred peer = {};
  socklen_t length = sizeof(peer);
  getsockopt(session.socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length);
  session.pid = peer.pid;
  session.host = TextOf(request.host);
  session.program = TextOf(request.program);
  if (absl::Status status = handler_.Admit(session.pid, session.host);
      !status.ok()) {
    return status;
  }
  const Fd file = SharedMemory<ClientMailbox>::NewFile();
  session.mailbox = SharedMemory<ClientMailbox>(file);
  if (session.mailbox.get() == nullptr) return SystemError("share memory");
  session.memory = std::make_unique<ProcessMemory>(
      session.pid, std::move(memory),
      shared_->deterministic ? nullptr : &shared_->copy,
      request.under_valgrind != 0);
  session.process = ++joined_[session.host];
  handler_.OnJoin(session);
  const JoinReply reply = {.process = session.process,
                           .pid = session.pid,
                           .mailbox_address = ToWord(session.mailbox.get())};
  SendMessage(session.socket.get(), &reply, sizeof(reply),
              {file.get(), shared_file_.get()});
  return absl::OkStatus();
}

void Server::Hear(Session& session) {
  char bell = 0;
  const ssize_t size = recv(session.socket.get(), &bell, 1, 0);
  if (size == 0 || (size < 0 && errno != EAGAIN)) Dismiss(session);
}

void Server::Dismiss(Session& session) {
  Unwatch(session.socket.get());
  session.memory->Forget();
  handler_.OnLeave(session);
  std::erase_if(sessions_,
                [&](const auto& other) { return other.get() == &session; });
}

bool Server::AnyCall() const {
  for (const auto& session : sessions_) {
    if (session->mailbox->state != ClientMailbox::kIdle) return true;
  }
  return false;
}

void Server::Serve(Session& session) {
  session.mailbox->has_descriptor = false;
  handler_.OnCall(session);
  session.memory->TakeWritten(session.mailbox->written);
}

void Server::Drain() {
  while (Poll(0)) {
  }
}

bool Server::ServeCalls() {
  bool served = false;
  for (const auto& session : sessions_) {
    ClientMailbox& mailbox = *session->mailbox;
    if (mailbox.state == ClientMailbox::kIdle) continue;
    served = true;
    Serve(*session);
    uint32_t spinning = ClientMailbox::kAsked;
    if (mailbox.state.compare_exchange_strong(spinning, ClientMailbox::kIdle)) {
      continue;
    }
    // The caller may take this core when it wakes, and spin there on memory
    // that the runner has yet to write. So that work comes first.
    handler_.Settle();
    mailbox.state = ClientMailbox::kIdle;
    FutexWake(mailbox.state);
  }
  return served;
}

bool Server::Poll(int64_t nanos) {
  if (nanos > 0) {
    pollfd any = {.fd = poller_.get(), .events = POLLIN};
    const timespec limit = {nanos / 1'000'000'000, nanos % 1'000'000'000};
    shared_->runner_awake = false;
    if (!AnyCall()) ppoll(&any, 1, &limit, nullptr);
    shared_->runner_awake = true;
  }
  std::array<epoll_event, 32> events = {};
  const int count = epoll_wait(poller_.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) {
    const auto found = watched_.find(events[static_cast<size_t>(i)].data.fd);
    if (found == watched_.end()) continue;
    const std::function<void()> on_readable = found->second;  // It may Unwatch.
    on_readable();
  }
  return count > 0;
}

void Server::Step(int64_t nanos) {
  int64_t now = MonotonicNanos();
  const int64_t deadline = now + nanos;
  if (now - last_poll_ns_ > kBusyPollNanos) {
    Poll(0);
    last_poll_ns_ = now;
    ServeCalls();
    return;
  }
  const int64_t spin_until = std::min(deadline, last_call_ns_ + kLingerNanos);
  while (!AnyCall() && (now = MonotonicNanos()) < spin_until) Relax();
  if (!AnyCall() && now < deadline) {
    Poll(deadline - now);
    last_poll_ns_ = MonotonicNanos();
  }
  if (ServeCalls()) {
    handler_.Settle();
    last_call_ns_ = MonotonicNanos();
  }
}

}  // namespace faultline::sim::remote
