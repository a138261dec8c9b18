#include "verbs_sim/os/bootstrap_network.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "transport/platform/socket_address.h"

namespace faultline::sim {
namespace {

constexpr Nanos kLatency = 50 * kMicrosecond;
// Bytes that a stream takes before its reader has read any.
constexpr size_t kWindow = size_t{256} << 10;
constexpr uint16_t kFirstFreePort = 32768;
constexpr uint16_t kFreePorts = 28232;

absl::Status Unavailable(int error, absl::string_view call) {
  return absl::UnavailableError(absl::ErrnoToStatus(error, call).message());
}

bool IsLoopback(uint32_t ip) { return ip >> 24 == IN_LOOPBACKNET; }

Nanos DelayOf(const BootstrapFate& fate) {
  return std::clamp<Nanos>(absl::ToInt64Nanoseconds(fate.delay), 0, kNever / 4);
}

}  // namespace

// One end of a connection.
struct BootstrapNetwork::End {
  End* peer = nullptr;
  HostId host = kNoHost;
  Address address;
  BootstrapKind writes = BootstrapKind::kRequest;
  int fd = -1;  // Until it is accepted, and once it is closed.
  bool connected = false;
  bool closed = false;
  bool broken = false;  // By a fault: what it writes is lost.

  // What comes to this end.
  Nanos last_arrival = 0;
  size_t unread = 0;  // In `received`, or on the way.
  std::string received;
  bool ended = false;
  int error = 0;
};

struct BootstrapNetwork::Listener final : OpenFile {
  HostId host = kNoHost;
  Address address;
  std::list<EndPtr> backlog;
};

struct BootstrapNetwork::Stream final : OpenFile {
  EndPtr end;
};

absl::StatusOr<BootstrapNetwork::Address> BootstrapNetwork::Parse(
    absl::string_view address, bool names) const {
  const auto parts = internal::SplitAddress(address);
  if (!parts.ok()) return parts.status();
  const std::string& name = parts->host;
  in_addr ip;
  if (name.empty() || name == "::") return Address{INADDR_ANY, parts->port};
  if (name == "::1") return Address{INADDR_LOOPBACK, parts->port};
  if (inet_pton(AF_INET, name.c_str(), &ip) == 1) {
    return Address{ntohl(ip.s_addr), parts->port};
  }
  if (!names) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", address, "\" is not numeric: resolve it first"));
  }
  if (const HostId host = core_.FindHost(name); host != kNoHost) {
    return Address{AddressOf(host), parts->port};
  }
  if (name == "localhost") return Address{INADDR_LOOPBACK, parts->port};
  return absl::NotFoundError(absl::StrCat(
      "cannot resolve \"", name, "\": the world has no host of that name"));
}

std::string BootstrapNetwork::Format(Address address) {
  const uint32_t ip = address.ip;
  return absl::StrCat(ip >> 24, ".", ip >> 16 & 0xff, ".", ip >> 8 & 0xff, ".",
                      ip & 0xff, ":", address.port);
}

HostId BootstrapNetwork::HostAt(HostId from, uint32_t ip) const {
  if (ip == INADDR_ANY || IsLoopback(ip)) return from;
  const uint32_t host = ip - AddressOf(0);
  return host < static_cast<uint32_t>(core_.host_count())
             ? static_cast<HostId>(host)
             : kNoHost;
}

// 0 if there is none.
uint16_t BootstrapNetwork::FreePort(HostId host) {
  uint16_t& given = hosts_[host].ports_given;
  for (int tries = 0; tries < kFreePorts; ++tries) {
    const uint16_t port = kFirstFreePort + given;
    given = (given + 1) % kFreePorts;
    if (!listeners_.contains({host, port})) return port;
  }
  return 0;
}

absl::StatusOr<std::string> BootstrapNetwork::Resolve(
    absl::string_view address) {
  const auto parsed = Parse(address, /*names=*/true);
  if (!parsed.ok()) return parsed.status();
  return Format(*parsed);
}

absl::StatusOr<int> BootstrapNetwork::Listen(HostId host,
                                             absl::string_view address) {
  auto local = Parse(address, /*names=*/true);
  if (!local.ok()) return local.status();
  if (local->port == 0) local->port = FreePort(host);
  const bool foreign = HostAt(host, local->ip) != host;
  if (foreign || local->port == 0 || listeners_.contains({host, local->port})) {
    return absl::ErrnoToStatus(foreign ? EADDRNOTAVAIL : EADDRINUSE,
                               absl::StrCat("cannot listen on ", address));
  }
  auto listener = std::make_unique<Listener>();
  listener->host = host;
  listener->address = *local;
  listeners_[{host, local->port}] = listener.get();
  const int fd = descriptors_.Open(host, "listener", std::move(listener));
  sockets_[fd] = host;
  return fd;
}

int BootstrapNetwork::OpenStream(const EndPtr& end) {
  auto stream = std::make_unique<Stream>();
  stream->end = end;
  end->fd = descriptors_.Open(end->host, "stream", std::move(stream));
  sockets_[end->fd] = end->host;
  Refresh(*end);
  return end->fd;
}

void BootstrapNetwork::Refresh(const End& end) {
  int events = 0;
  if (!end.received.empty() || end.ended) events |= POLLIN;
  if (end.connected && end.peer->unread < kWindow) events |= POLLOUT;
  if (end.error != 0) events |= POLLIN | POLLOUT | POLLERR | POLLHUP;
  if (end.fd >= 0) descriptors_.SetReady(end.fd, events);
}

absl::StatusOr<int> BootstrapNetwork::Accept(int listener) {
  Listener* const socket = descriptors_.Get<Listener>(listener);
  if (socket == nullptr) return absl::ErrnoToStatus(EBADF, "accept");
  if (socket->backlog.empty()) return -1;
  const int fd = OpenStream(socket->backlog.front());
  socket->backlog.pop_front();
  descriptors_.SetReadable(listener, !socket->backlog.empty());
  return fd;
}

// Calls arrival(to) after everything that is already on its way there.
template <typename Arrival>
void BootstrapNetwork::Send(const EndPtr& to, Nanos delay, Arrival arrival) {
  to->last_arrival = std::max(to->last_arrival, core_.now() + kLatency + delay);
  core_.scheduler().At(to->last_arrival,
                       [this, to, arrival = std::move(arrival)] {
                         if (hosts_[to->host].crashed) return;
                         arrival(to);
                         Refresh(*to);
                       });
}

void BootstrapNetwork::SendError(const EndPtr& to, int error) {
  Send(to, 0, [error](const EndPtr& end) {
    if (end->error == 0) end->error = error;
  });
}

BootstrapFate BootstrapNetwork::Decide(BootstrapKind kind, const End& sender) {
  if (faults_ == nullptr) return {};
  return faults_->Decide(
      {kind, core_.HostName(sender.host), core_.HostName(sender.peer->host)});
}

void BootstrapNetwork::Break(const EndPtr& sender, BootstrapFate fate) {
  sender->broken = sender->peer->broken = true;
  const auto end_stream = [](const EndPtr& end) {
    end->connected = end->ended = true;
  };
  Send(EndPtr(sender, sender->peer), DelayOf(fate), end_stream);
  if (fate.action == BootstrapFate::kCut) {
    Send(sender, DelayOf(fate), end_stream);
  } else {
    Send(sender, DelayOf(fate), [](const EndPtr& end) {
      end->error = end->connected ? ECONNRESET : ECONNREFUSED;
    });
  }
}

absl::StatusOr<int> BootstrapNetwork::Connect(HostId host,
                                              absl::string_view address) {
  auto remote = Parse(address, /*names=*/false);
  if (!remote.ok()) return remote.status();
  const HostId peer = HostAt(host, remote->ip);
  if (peer == kNoHost) return Unavailable(EHOSTUNREACH, "connect");
  if (remote->ip == INADDR_ANY) remote->ip = INADDR_LOOPBACK;
  const Address local = {
      IsLoopback(remote->ip) ? INADDR_LOOPBACK : AddressOf(host),
      FreePort(host)};

  const auto ends = std::make_shared<std::pair<End, End>>();
  const EndPtr client(ends, &ends->first);
  const EndPtr server(ends, &ends->second);
  *client = {server.get(), host, local, BootstrapKind::kRequest};
  *server = {client.get(), peer, *remote, BootstrapKind::kReply};

  const BootstrapFate fate = Decide(BootstrapKind::kConnect, *client);
  if (fate.action == BootstrapFate::kPass) {
    Send(server, DelayOf(fate), [this](const EndPtr& end) { OnConnect(end); });
  } else {
    Break(client, fate);
  }
  return OpenStream(client);
}

void BootstrapNetwork::OnConnect(const EndPtr& server) {
  const EndPtr client(server, server->peer);
  const auto found = listeners_.find({server->host, server->address.port});
  if (found == listeners_.end() ||
      (found->second->address.ip != INADDR_ANY &&
       found->second->address.ip != server->address.ip)) {
    SendError(client, ECONNREFUSED);
    return;
  }
  server->connected = true;
  found->second->backlog.push_back(server);
  descriptors_.SetReadable(found->second->fd, true);
  Send(client, 0, [](const EndPtr& end) { end->connected = true; });
}

absl::StatusOr<size_t> BootstrapNetwork::Write(int stream,
                                               absl::string_view bytes) {
  const Stream* const socket = descriptors_.Get<Stream>(stream);
  if (socket == nullptr) return Unavailable(EBADF, "send");
  const EndPtr& sender = socket->end;
  if (sender->error != 0) return Unavailable(sender->error, "send");
  bytes = bytes.substr(0, kWindow - sender->peer->unread);
  if (!sender->connected || bytes.empty()) return size_t{0};
  if (sender->broken) {
    SendError(sender, EPIPE);
    return bytes.size();
  }
  const BootstrapFate fate = Decide(sender->writes, *sender);
  if (fate.action != BootstrapFate::kPass) {
    Break(sender, fate);
    return bytes.size();
  }
  sender->peer->unread += bytes.size();
  Refresh(*sender);
  Send(EndPtr(sender, sender->peer), DelayOf(fate),
       [this, copy = std::string(bytes)](const EndPtr& end) {
         OnBytes(end, copy);
       });
  return bytes.size();
}

void BootstrapNetwork::OnBytes(const EndPtr& receiver,
                               absl::string_view bytes) {
  if (receiver->closed) {
    SendError(EndPtr(receiver, receiver->peer), EPIPE);
  } else {
    receiver->received.append(bytes.data(), bytes.size());
  }
}

absl::StatusOr<size_t> BootstrapNetwork::Read(int stream,
                                              absl::Span<char> buffer) {
  const Stream* const socket = descriptors_.Get<Stream>(stream);
  if (socket == nullptr) return Unavailable(EBADF, "recv");
  End& end = *socket->end;
  if (end.received.empty()) {
    if (end.ended) return absl::OutOfRangeError("the peer closed the stream");
    if (end.error != 0) return Unavailable(end.error, "recv");
    return size_t{0};
  }
  size_t count = std::min(buffer.size(), end.received.size());
  // TCP keeps no boundaries, so a seed may cut a read short.
  if (count > 1 && core_.choices().Choose(4) == 1) {
    count -= core_.choices().Choose(static_cast<uint32_t>(count));
  }
  end.received.copy(buffer.data(), count);
  end.received.erase(0, count);
  end.unread -= count;
  Refresh(end);
  Refresh(*end.peer);
  return count;
}

absl::StatusOr<std::string> BootstrapNetwork::LocalAddress(int socket) {
  if (const auto* listener = descriptors_.Get<Listener>(socket)) {
    return Format(listener->address);
  }
  const Stream* const stream = descriptors_.Get<Stream>(socket);
  if (stream == nullptr) return Unavailable(EBADF, "socket address");
  return Format(stream->end->address);
}

absl::StatusOr<std::string> BootstrapNetwork::PeerAddress(int stream) {
  const Stream* const socket = descriptors_.Get<Stream>(stream);
  if (socket == nullptr) return Unavailable(EBADF, "socket address");
  if (!socket->end->connected) return Unavailable(ENOTCONN, "socket address");
  return Format(socket->end->peer->address);
}

void BootstrapNetwork::CloseAll(HostId host) {
  for (const auto& [fd, owner] : std::map(sockets_)) {
    if (owner == host) Close(fd);
  }
}

void BootstrapNetwork::Close(int fd) {
  sockets_.erase(fd);
  if (const auto* listener = descriptors_.Get<Listener>(fd)) {
    listeners_.erase({listener->host, listener->address.port});
    for (const EndPtr& end : listener->backlog) {
      end->closed = true;
      if (hosts_[end->host].crashed) continue;
      SendError(EndPtr(end, end->peer), ECONNRESET);
    }
  } else if (const auto* stream = descriptors_.Get<Stream>(fd)) {
    End& end = *stream->end;
    end.closed = true;
    end.fd = -1;
    const EndPtr peer(stream->end, end.peer);
    if (hosts_[end.host].crashed) {
      // The peer hears nothing.
    } else if (end.received.empty()) {
      Send(peer, 0, [](const EndPtr& other) { other->ended = true; });
    } else {
      SendError(peer, ECONNRESET);  // As Linux does when bytes go unread.
    }
  }
  descriptors_.Close(fd);
}

}  // namespace faultline::sim
