#include "transport/handshake/stream.h"

#include <poll.h>

#include <array>
#include <utility>

#include "absl/types/span.h"
#include "transport/platform/socket_address.h"

namespace faultline::internal {
namespace {

std::optional<Gid> HostAsGid(const absl::StatusOr<std::string>& address) {
  if (!address.ok()) return std::nullopt;
  const absl::StatusOr<HostAndPort> parts = SplitAddress(*address);
  if (!parts.ok()) return std::nullopt;
  return ParseGid(parts->host.substr(0, parts->host.find('%')));
}

}  // namespace

HandshakeStream::HandshakeStream(Environment& env, int stream)
    : env_(env), stream_(stream), conversation_(env.options.job_keys) {}

HandshakeStream::HandshakeStream(Environment& env, Carrier carrier)
    : env_(env),
      carrier_(std::move(carrier)),
      conversation_(env.options.job_keys) {}

HandshakeStream::~HandshakeStream() { End(absl::CancelledError()); }

void HandshakeStream::Send(Message message) {
  const std::string frame = conversation_.Frame(std::move(message));
  if (carrier_) return carrier_(frame);
  unsent_ += frame;
  Flush();
}

absl::Status HandshakeStream::Deliver(absl::string_view bytes) {
  overflow_.Update(conversation_.Feed(bytes));
  return overflow_;
}

absl::StatusOr<std::optional<Message>> HandshakeStream::Receive() {
  // Reading first gets a refusal that was sent just before the peer hung up.
  Fill();
  Flush();
  if (!overflow_.ok()) return overflow_;
  return conversation_.Next();
}

void HandshakeStream::Await(EventHandler& handler) {
  const int events = flushed() ? POLLIN : POLLIN | POLLOUT;
  if (stream_ < 0 || (watcher_ == &handler && watched_events_ == events))
    return;
  watcher_ = &handler;
  watched_events_ = events;
  const absl::Status watched = env_.loop->Watch(stream_, events, handler);
  if (watched.ok()) return;
  End(watched);
  handler.Wake();
}

BootstrapEnds HandshakeStream::Ends() const {
  if (stream_ < 0) return {};
  return {.local = HostAsGid(env_.platform.LocalAddress(stream_)),
          .peer = HostAsGid(env_.platform.PeerAddress(stream_))};
}

void HandshakeStream::Flush() {
  if (stream_ < 0 || flushed()) return;
  const absl::StatusOr<size_t> written = env_.platform.Write(stream_, unsent_);
  if (!written.ok()) return End(written.status());
  unsent_.erase(0, *written);
}

void HandshakeStream::Fill() {
  if (stream_ < 0) return;
  std::array<char, 4096> buffer;
  const absl::StatusOr<size_t> read =
      env_.platform.Read(stream_, absl::MakeSpan(buffer));
  if (!read.ok()) return End(read.status());
  Deliver({buffer.data(), *read}).IgnoreError();
}

void HandshakeStream::End(const absl::Status& why) {
  if (stream_ < 0) return;
  ended_ = absl::IsOutOfRange(why)
               ? absl::UnavailableError("the peer hung up during the handshake")
               : why;
  env_.loop->Unwatch(stream_);
  env_.platform.Close(std::exchange(stream_, -1));
}

}  // namespace faultline::internal
