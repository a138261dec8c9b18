#include "transport/connection/listener.h"

#include <poll.h>

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/connection/attempt.h"
#include "transport/handshake/stream.h"

namespace faultline::internal {
namespace {

// A client has this long before another may take its place.
constexpr absl::Duration kClientGrace = absl::Milliseconds(100);
constexpr int kAcceptsPerStep = 32;

}  // namespace

class Listener::Client final : public EventHandler {
 public:
  Client(Listener& listener, uint64_t number, int stream)
      : EventHandler(*listener.env_.loop),
        listener_(listener),
        env_(listener.env_),
        number_(number),
        since_(Now()),
        address_(env_.platform.PeerAddress(stream).value_or("an unknown peer")),
        attempt_(std::make_unique<Attempt>(
            env_, listener.directory_.self(),
            std::make_unique<HandshakeStream>(env_, stream), std::nullopt,
            since_ + env_.options.handshake_timeout)) {
    env_.counters->live_handshakes.Add();
    Wake();
  }
  ~Client() override { env_.counters->live_handshakes.Add(-1); }

  absl::Time since() const { return since_; }

 private:
  void Step() override {
    const Attempt::Progress progress = attempt_->Advance(*this);
    if (progress == Attempt::Progress::kWaiting) return;
    // Routing can reach a callback, which may destroy the listener.
    const auto self = listener_.clients_.extract(number_);
    if (progress == Attempt::Progress::kNeedsConnection) {
      listener_.directory_.Route(std::move(attempt_), std::move(address_));
    } else if (!attempt_->failure().inconclusive) {
      listener_.directory_.handshake_log().Log(
          LogLevel::kWarning,
          absl::StrCat("handshake from ", address_, ": ",
                       attempt_->failure().cause.message()));
    }
  }

  Listener& listener_;
  Environment& env_;
  const uint64_t number_;
  const absl::Time since_;
  std::string address_;
  std::unique_ptr<Attempt> attempt_;
};

Listener::Listener(Directory& directory, int socket)
    : EventHandler(*directory.env().loop),
      directory_(directory),
      env_(directory.env()),
      socket_(socket) {}

Listener::~Listener() {
  env_.loop->Unwatch(socket_);
  env_.platform.Close(socket_);
}

absl::Status Listener::Start() {
  return env_.loop->Watch(socket_, POLLIN, *this);
}

void Listener::Step() {
  if (std::exchange(paused_, false)) {
    if (!Start().ok()) PauseUntil(Now() + backoff_.Next());
    return;
  }
  // Only the first is known to be waiting, so only it may displace a client.
  if (!MakeRoom()) return;
  for (int i = 0;
       i < kAcceptsPerStep &&
       std::cmp_less(clients_.size(), env_.options.max_pending_handshakes);
       ++i) {
    const absl::StatusOr<int> stream = env_.platform.Accept(socket_);
    if (!stream.ok()) {
      directory_.handshake_log().Log(LogLevel::kWarning,
                                     stream.status().message());
      // Most likely there are no descriptors left, and clients hold them.
      DropOldestClient();
      return PauseUntil(Now() + backoff_.Next());
    }
    if (*stream < 0) return;
    backoff_.Reset();
    const uint64_t number = ++last_client_;
    clients_.emplace(number, std::make_unique<Client>(*this, number, *stream));
  }
}

bool Listener::MakeRoom() {
  if (std::cmp_less(clients_.size(), env_.options.max_pending_handshakes) ||
      DropOldestClient()) {
    return true;
  }
  PauseUntil(Now() + kClientGrace / 10);
  return false;
}

bool Listener::DropOldestClient() {
  if (clients_.empty() ||
      Now() < clients_.begin()->second->since() + kClientGrace) {
    return false;
  }
  clients_.erase(clients_.begin());
  env_.counters->handshakes_rejected.Add();
  return true;
}

void Listener::PauseUntil(absl::Time time) {
  env_.loop->Unwatch(socket_);
  paused_ = true;
  WakeAt(time);
}

}  // namespace faultline::internal
