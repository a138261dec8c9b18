// What the data path sends. Integers are little-endian. Everything that is
// read from a peer is untrusted.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_WIRE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_WIRE_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace faultline::internal {

static_assert(std::endian::native == std::endian::little);

// One for each purpose of LaneOptions, in the order of its bits. All but the
// last have credits of their own, also where they share a lane.
enum Flow : uint8_t { kSignals, kMessages, kOneSided, kControl, kPayloads };
inline constexpr int kCreditedFlows = 4;
inline constexpr int kFlows = 5;

inline constexpr int kMaxWindow = 4096;
// Less would let credit messages answer each other for ever, or deadlock.
inline constexpr int kMinControlWindow = 4;
inline constexpr uint32_t kMinBufferBytes = 128;

enum class WireKind : uint8_t {
  kEager = 1,  // The payload follows.
  kSyncEager,  // An OfferBody and the payload follow.
  kOffer,      // An OfferBody follows.
  kActive,     // The tag is the handler; the payload follows.
  // On a pooled lane, in place of an immediate. The tag is the cookie.
  kNotification,
  kSignal,
  // A Control follows each of these.
  kCredits,
  kClear,    // Clear to send part of the offer whose id is the tag.
  kWritten,  // The oldest payload that was cleared with a key is in place.
  kGoodbye,
};

// Starts everything on a pooled lane. It repeats what the completion says, so
// that one lying field shows.
struct Header {
  uint32_t epoch;
  uint16_t sequence;  // Counts the lane's messages.
  WireKind kind;
  uint8_t unused;
  uint32_t length;  // Including this.
  uint32_t matching_context;
  uint64_t tag;
};
static_assert(sizeof(Header) == 24);

// A field of a message, which may lie at any address.
template <typename Field>
Field FieldAt(const char* message, size_t offset) {
  Field field;
  std::memcpy(&field, message + offset, sizeof field);
  return field;
}

// A message whose sender waits for kClear.
struct OfferBody {
  uint64_t length;
  uint64_t id;
};

inline constexpr size_t kEagerOverhead = sizeof(Header) + sizeof(OfferBody);

struct Control {
  // How many more messages the reader may send.
  uint16_t credits[kCreditedFlows];
  // How many have been sent on each lane, so that a lost completion shows even
  // when nothing follows it.
  uint16_t sent[kFlows];
  // For kClear: whether the receiver wants no more after this, and where the
  // bytes go if there is no lane for them.
  uint16_t last;
  uint32_t rkey;
  uint64_t address;
  uint64_t length;
};
static_assert(sizeof(Control) == 40);

// What an end can receive; sent once, in the handshake.
struct Parameters {
  uint64_t domain = 0;
  uint32_t message_buffer_bytes = 0;
  // 0 for a flow that is turned off.
  uint16_t windows[kCreditedFlows] = {};
  uint32_t wants_rendezvous = 0;

  std::string Serialize() const;
  // Ignores bytes that a later release has appended.
  static absl::StatusOr<Parameters> Parse(absl::string_view bytes);
};
static_assert(sizeof(Parameters) == 24);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_WIRE_H_
