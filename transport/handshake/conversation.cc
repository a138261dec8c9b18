#include "transport/handshake/conversation.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <cstdint>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "transport/handshake/codec.h"

namespace faultline::internal {
namespace {

constexpr absl::string_view kMagic = "FLTL";
constexpr size_t kHeaderBytes = 8;
constexpr size_t kTagBytes = 32;
constexpr size_t kMaxTags = 2;

// Empty if OpenSSL fails, which then matches no tag.
std::string Tag(const std::string& key, const std::string& text) {
  std::string tag(kTagBytes, '\0');
  const unsigned char* made =
      HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(),
           reinterpret_cast<unsigned char*>(tag.data()), nullptr);
  return made == nullptr ? "" : tag;
}

}  // namespace

Conversation::Conversation(const JobKeys& keys) {
  if (!keys.current.empty()) keys_.push_back(keys.current);
  if (!keys.alternate.empty()) keys_.push_back(keys.alternate);
}

std::string Conversation::Frame(Message message) {
  // A stranger is told why it is refused, but is given nothing made by a key.
  const bool tagged = authenticated_ || std::holds_alternative<Hello>(message);
  const std::string body = EncodeMessage(message);
  std::string frame(kMagic);
  FieldWriter header(frame);
  header.Number(static_cast<uint8_t>(message.index()));
  header.Number(static_cast<uint8_t>(tagged ? keys_.size() : 0));
  header.Number(static_cast<uint16_t>(body.size()));
  frame += body;

  std::string tags;
  if (tagged) {
    for (const std::string& key : keys_) tags += Tag(key, transcript_ + frame);
  }
  Remember(message, frame);
  return frame + tags;
}

absl::Status Conversation::Feed(absl::string_view bytes) {
  if (bytes.size() > kMaxUnreadBytes - unread_.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the peer sent more than ", kMaxUnreadBytes, " bytes out of turn"));
  }
  unread_.append(bytes.data(), bytes.size());
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Message>> Conversation::Next() {
  const absl::string_view unread = unread_;
  if (!absl::StartsWith(kMagic, unread.substr(0, kMagic.size()))) {
    return absl::InvalidArgumentError(
        "the peer does not speak Faultline's handshake");
  }
  if (unread.size() < kHeaderBytes) return std::optional<Message>();
  uint8_t type = 0;
  uint8_t tag_count = 0;
  uint16_t body_bytes = 0;
  FieldReader header(unread.substr(kMagic.size()));
  header.Number(type);
  header.Number(tag_count, 0, kMaxTags);
  header.Number(body_bytes, 0, kMaxBodyBytes);
  if (!header.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("a handshake frame has more than ", kMaxBodyBytes,
                     " bytes or ", kMaxTags, " tags"));
  }
  const absl::string_view frame = unread.substr(0, kHeaderBytes + body_bytes);
  const size_t size = kHeaderBytes + body_bytes + tag_count * kTagBytes;
  if (unread.size() < size) return std::optional<Message>();

  absl::StatusOr<Message> message =
      DecodeMessage(type, frame.substr(kHeaderBytes));
  if (!message.ok()) return message.status();
  const bool refusal_of_hello =
      !authenticated_ && std::holds_alternative<Reject>(*message);
  if (!Authenticate(frame, unread.substr(frame.size(), size - frame.size())) &&
      !refusal_of_hello) {
    return absl::PermissionDeniedError("the two ends share no job key");
  }
  Remember(*message, frame);
  unread_.erase(0, size);
  return std::optional<Message>(*std::move(message));
}

bool Conversation::Authenticate(absl::string_view frame,
                                absl::string_view tags) {
  if (keys_.empty()) {
    authenticated_ |= tags.empty();
    return tags.empty();
  }
  const std::string text = absl::StrCat(transcript_, frame);
  for (const std::string& key : keys_) {
    const std::string expected = Tag(key, text);
    if (expected.empty()) return false;
    for (size_t at = 0; at < tags.size(); at += kTagBytes) {
      if (CRYPTO_memcmp(expected.data(), &tags[at], kTagBytes) == 0) {
        keys_ = {key};
        authenticated_ = true;
        return true;
      }
    }
  }
  return false;
}

void Conversation::Remember(const Message& message, absl::string_view frame) {
  if (std::holds_alternative<Hello>(message) ||
      std::holds_alternative<Welcome>(message)) {
    transcript_.append(frame.data(), frame.size());
  }
}

}  // namespace faultline::internal
