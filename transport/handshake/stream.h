// A handshake's messages over bootstrap TCP, or over the user's own channel.
#ifndef FAULTLINE_TRANSPORT_HANDSHAKE_STREAM_H_
#define FAULTLINE_TRANSPORT_HANDSHAKE_STREAM_H_

#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "transport/device/environment.h"
#include "transport/device/event_loop.h"
#include "transport/device/path.h"
#include "transport/handshake/conversation.h"
#include "transport/handshake/messages.h"

namespace faultline::internal {

// Never blocks. For the context's owner only.
class HandshakeStream {
 public:
  using Carrier = std::function<void(absl::string_view)>;

  // Takes over `stream`.
  HandshakeStream(Environment& env, int stream);
  HandshakeStream(Environment& env, Carrier carrier);
  HandshakeStream(const HandshakeStream&) = delete;
  HandshakeStream& operator=(const HandshakeStream&) = delete;
  ~HandshakeStream();

  void Send(Message message);
  // Bytes that came over the user's channel.
  absl::Status Deliver(absl::string_view bytes);
  // Moves what bytes it can, and returns the next message if there is one. An
  // error means that the peer sent something wrong.
  absl::StatusOr<std::optional<Message>> Receive();
  // Has `handler` woken when it is worth calling Receive again.
  void Await(EventHandler& handler);

  BootstrapEnds Ends() const;

  bool flushed() const { return unsent_.empty(); }
  // Why the stream has ended; OK while it has not.
  const absl::Status& ended() const { return ended_; }

 private:
  void Flush();
  void Fill();
  void End(const absl::Status& why);

  Environment& env_;
  int stream_ = -1;
  Carrier carrier_;
  Conversation conversation_;
  std::string unsent_;
  absl::Status ended_;
  absl::Status overflow_;
  const EventHandler* watcher_ = nullptr;
  int watched_events_ = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_HANDSHAKE_STREAM_H_
