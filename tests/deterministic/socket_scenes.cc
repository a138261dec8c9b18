// Pipes and TCP.
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>

#include "tests/deterministic/calls.h"

namespace faultline::scenes {
namespace {

constexpr uint16_t kPort = 7000;

sockaddr_in Loopback(uint16_t port) {
  return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

int Listen(uint16_t port) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address = Loopback(port);
  REQUIRE(bind(listener, reinterpret_cast<const sockaddr*>(&address),
               sizeof(address)) == 0);
  REQUIRE(listen(listener, 4) == 0);
  return listener;
}

int Connect(int stream, uint16_t port) {
  const sockaddr_in address = Loopback(port);
  return connect(stream, reinterpret_cast<const sockaddr*>(&address),
                 sizeof(address));
}

uint16_t PortOf(int socket) {
  sockaddr_in address = {};
  socklen_t length = sizeof(address);
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &length);
  return ntohs(address.sin_port);
}

// One write that is far larger than any buffer. Prints how the reads fell.
void Pour(int from, int to, int flags) {
  std::string sent(8 << 20, '\0');
  for (size_t i = 0; i < sent.size(); i += 997) sent[i] = static_cast<char>(i);
  std::thread writer(
      [&] { REQUIRE(write(from, sent.data(), sent.size()) == 8 << 20); });
  std::string got(sent.size(), '\0');
  int reads = 0;
  for (size_t done = 0; done < got.size(); ++reads) {
    const ssize_t size = flags == 0
                             ? read(to, &got[done], got.size() - done)
                             : recv(to, &got[done], got.size() - done, flags);
    REQUIRE(size > 0);
    done += static_cast<size_t>(size);
  }
  writer.join();
  REQUIRE(got == sent && (flags == 0 || reads == 1));
  std::printf("%d reads\n", reads);
}

// Nagle's algorithm and delayed acknowledgements would hold these back.
void Chatter(int client, int server) {
  std::array<char, 100> bytes = {};
  for (int round = 0; round < 50; ++round) {
    for (int i = 0; i < 50; ++i) REQUIRE(write(client, "x", 1) == 1);
    REQUIRE(read(server, bytes.data(), bytes.size()) == 50);
    REQUIRE(write(server, "y", 1) == 1 && read(client, bytes.data(), 1) == 1);
  }
}

const Scene kStreams("streams", [] {
  std::array<int, 2> ends = {};
  REQUIRE(pipe(ends.data()) == 0);
  Pour(ends[1], ends[0], 0);

  const int listener = Listen(0);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  REQUIRE(Connect(client, PortOf(listener)) == 0);
  const int server = accept(listener, nullptr, nullptr);
  std::printf("ports %d %d\n", PortOf(listener), PortOf(client));
  Pour(client, server, 0);
  Pour(server, client, MSG_WAITALL);

  Chatter(client, server);

  const int listener6 = socket(AF_INET6, SOCK_STREAM, 0);
  const int client6 = socket(AF_INET6, SOCK_STREAM, 0);
  const sockaddr_in6 address6 = {AF_INET6, htons(kPort), 0, in6addr_loopback};
  const auto* name = reinterpret_cast<const sockaddr*>(&address6);
  if (bind(listener6, name, sizeof(address6)) == 0) {
    REQUIRE(listen(listener6, 1) == 0 &&
            connect(client6, name, sizeof(address6)) == 0);
    Chatter(client6, accept(listener6, nullptr, nullptr));
  }

  std::array<char, 1> bytes = {};
  const timeval limit = {30, 0};
  setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
  const int64_t start = Millis();
  REQUIRE(read(client, bytes.data(), 1) == -1 && errno == EAGAIN);
  REQUIRE((Millis() - start) / 1000 == 30);
});

// What a stale descriptor leads to fails at once.
const Scene kRefusals("refusals", [] {
  std::array<int, 2> ends = {};
  REQUIRE(pipe(ends.data()) == 0);
  char byte = 0;
  epoll_event event = {};
  REQUIRE(read(Listen(0), &byte, 1) == -1 && errno == ENOTCONN);
  REQUIRE(read(ends[1], &byte, 1) == -1 && errno == EBADF);
  REQUIRE(recv(ends[0], &byte, 1, 0) == -1 && errno == ENOTSOCK);
  REQUIRE(epoll_wait(ends[0], &event, 1, -1) == -1 && errno == EINVAL);

  std::thread closer([&] {
    sleep(1);
    close(ends[0]);
  });
  pollfd entry = {ends[0], POLLIN, 0};
  REQUIRE(poll(&entry, 1, 2000) == 1 && entry.revents == POLLNVAL);
  closer.join();
});

// The client connects at 1 s, asks at 2 s, and gives each step ten seconds. It
// prints what it meets, and in which second.
void Exchange(int socket_flags) {
  const int64_t start = Millis();
  const auto say = [&](const char* step, const char* outcome) {
    std::printf("%s: %s at %ld\n", step, outcome, (Millis() - start) / 1000);
  };
  Fork("server", [] {
    JoinRun();
    const int stream = accept(Listen(kPort), nullptr, nullptr);
    char byte = 0;
    if (read(stream, &byte, 1) == 1) send(stream, &byte, 1, MSG_NOSIGNAL);
  });
  RequireSuccess(Fork("client", [&] {
    JoinRun();
    sleep(1);
    const int stream = socket(AF_INET, SOCK_STREAM | socket_flags, 0);
    int error = Connect(stream, kPort) == 0 ? 0 : errno;
    pollfd ready = {stream, POLLOUT, 0};
    if (error == EINPROGRESS && poll(&ready, 1, 10'000) == 1) {
      socklen_t length = sizeof(error);
      getsockopt(stream, SOL_SOCKET, SO_ERROR, &error, &length);
    }
    say("connect", std::strerror(error));
    if (error != 0) return;
    sleep(1);
    send(stream, "?", 1, MSG_NOSIGNAL);
    say("send", "done");
    ready.events = POLLIN;
    char byte = 0;
    if (poll(&ready, 1, 10'000) == 0) return say("reply", "silence");
    const ssize_t size = read(stream, &byte, 1);
    say("reply", size == 1 ? "came" : size == 0 ? "end" : std::strerror(errno));
  }));
}

const Scene kExchange("exchange", [] { Exchange(0); });
const Scene kNonBlocking("nonblocking_exchange",
                         [] { Exchange(SOCK_NONBLOCK); });

}  // namespace
}  // namespace faultline::scenes
