// Framing and authentication of one handshake. Does no input or output.
//
// A frame is "FLTL", a type byte, a count of tags, a 16-bit body length, the
// body, and the tags. A tag is the HMAC-SHA-256, under a job key, of Hello,
// Welcome and this frame. Hello has a tag for each key of the dialer; every
// later frame has one, under the key that matched. Both nonces are covered from
// Welcome on, so a recorded handshake cannot be played again.
#ifndef FAULTLINE_TRANSPORT_HANDSHAKE_CONVERSATION_H_
#define FAULTLINE_TRANSPORT_HANDSHAKE_CONVERSATION_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "transport/handshake/messages.h"
#include "transport/options.h"

namespace faultline::internal {

class Conversation {
 public:
  static constexpr size_t kMaxBodyBytes = 8192;
  // The ends take turns, so more than this unread is an error.
  static constexpr size_t kMaxUnreadBytes = 2 * kMaxBodyBytes + 1024;

  explicit Conversation(const JobKeys& keys);

  // The bytes to send.
  std::string Frame(Message message);

  // Takes bytes from the peer, split in any way.
  absl::Status Feed(absl::string_view bytes);
  // The next whole message, if there is one. A wrong job key is
  // kPermissionDenied. Do not go on after an error.
  absl::StatusOr<std::optional<Message>> Next();

 private:
  // Narrows `keys_` to the one that made a tag.
  bool Authenticate(absl::string_view frame, absl::string_view tags);
  void Remember(const Message& message, absl::string_view frame);

  std::vector<std::string> keys_;
  bool authenticated_ = false;
  // Hello and Welcome. Later frames differ by type or by content.
  std::string transcript_;
  std::string unread_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_HANDSHAKE_CONVERSATION_H_
