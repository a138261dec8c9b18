// What the data path sends. Integers are little-endian. Everything that is
// read from a peer is untrusted.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_WIRE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_WIRE_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace faultline::internal {

static_assert(std::endian::native == std::endian::little);

// One for each purpose of LaneOptions, in the order of its bits. All but the
// last have credits of their own, also where they share a lane.
enum Flow : uint8_t { kSignals, kMessages, kOneSided, kControl, kPayloads };
// Those that carry what a receive can take.
inline constexpr int kMatchedFlows = 3;
inline constexpr int kCreditedFlows = 4;
inline constexpr int kFlows = 5;

// Cookies are matched like messages, in contexts beyond those of users.
constexpr uint32_t CookieContext(Flow flow) { return UINT16_MAX + 1 + flow; }

inline constexpr int kMaxWindow = 4096;
// Less would let credit messages answer each other for ever, or deadlock.
inline constexpr int kMinControlWindow = 4;
inline constexpr uint32_t kMinBufferBytes = 128;

enum class WireKind : uint8_t {
  kEager = 1,  // The payload follows.
  kSyncEager,  // An RtsBody and the payload follow.
  kRts,        // Request to send a large message. An RtsBody follows.
  kActive,     // The tag is the handler; the payload follows.
  // On a pooled lane, in place of an immediate. The tag is the cookie.
  kNotification,
  kSignal,
  // A Control follows each of these.
  kCredits,
  kCts,  // Clear to send part of the message whose id is the tag.
  kFin,  // The oldest payload that was cleared with a key is in place.
  kGoodbye,
  // Only for a peer that knows of rails.
  kFence,   // Stop the connection whose epoch is the tag.
  kFenced,  // None of its QPs can take a request.
  kMark,    // Whoever gets this has all that was written before it on its QP.
  kMarkSeen,
};

// Starts everything on a pooled lane. It repeats what the completion says, so
// that one lying field shows.
struct Header {
  uint32_t epoch;
  uint16_t sequence;  // Counts the lane's messages.
  WireKind kind;
  uint8_t unused;
  uint32_t length;  // Including this, and the trailer.
  uint32_t matching_context;
  uint64_t tag;
};
static_assert(sizeof(Header) == 24);

// Ends everything on a pooled lane, unless the peer has handshake version 1.
// RC places packets in order, so once a QP has stopped, a buffer with the right
// trailer holds a whole message, even if its completion never comes. It also
// makes every message longer than the 32 bytes that mlx5 keeps in the CQE.
struct [[gnu::packed]] Trailer {
  uint64_t count;  // Header::sequence, without its wrap.
  uint32_t epoch;
};
static_assert(sizeof(Trailer) == 12);

// What follows each part of a payload on the large lane, into host memory. Its
// last byte does for the part what a trailer does. And since the two together
// never fit a CQE, the CPU never has to store the part, which may be for a GPU.
inline constexpr uint32_t kPadBytes = 72;
// The most that mlx5 delivers inside a CQE.
inline constexpr uint32_t kScatterBytes = 64;
static_assert(kPadBytes > kScatterBytes);

// A field of a message, which may lie at any address.
template <typename Field>
Field FieldAt(const char* message, size_t offset) {
  Field field;
  std::memcpy(&field, message + offset, sizeof field);
  return field;
}

template <typename Field>
void SetField(char* message, size_t offset, const Field& field) {
  std::memcpy(message + offset, &field, sizeof field);
}

// A message whose sender waits for kCts.
struct RtsBody {
  uint64_t length;
  uint64_t id;
};

inline constexpr size_t kEagerOverhead = sizeof(Header) + sizeof(RtsBody);
// So the largest eager message has room for its trailer.
static_assert(sizeof(Trailer) <= sizeof(RtsBody));

struct Control {
  // How many more messages the reader may send.
  uint16_t credits[kCreditedFlows];
  // How many have been sent on each lane, so that a lost completion shows even
  // when nothing follows it.
  uint16_t sent[kFlows];
  // For kCts: whether the receiver wants no more after this, and where the
  // bytes go if they are to be written.
  uint16_t last;
  uint32_t rkey;
  uint64_t address;
  uint64_t length;
};
static_assert(sizeof(Control) == 40);

// What a message is matched by.
struct Label {
  // The context of an active message, which no receive takes.
  static constexpr uint32_t kActive = UINT32_MAX;

  uint64_t tag = 0;
  uint32_t context = 0;
};

// What an endpoint has sent over its earlier connections, from which the peer
// works out what it has lost.
struct SendHistory {
  static constexpr size_t kMostLabels = 64;

  uint64_t endpoint = 0;
  std::array<uint64_t, kMatchedFlows> sent = {};
  // So many of those, from the first on, have been acknowledged or are known to
  // the peer as lost.
  std::array<uint64_t, kMatchedFlows> confirmed = {};
  // Of the last messages, oldest first.
  std::vector<Label> latest = {};
};

// What handshake version 2 adds to the parameters.
struct ParameterExtension {
  // For the headers and trailers that are sent to this end.
  uint32_t epoch = 0;
  // A bit for each flow that starts with no credits.
  uint8_t withheld = 0;
  // Whether its device has a gather entry to spare for a pad.
  uint8_t pads = 0;
  SendHistory history = {};
};

// What an end can receive; sent once, in the handshake.
struct Parameters {
  using Extension = ParameterExtension;

  uint64_t domain = 0;
  uint32_t message_buffer_bytes = 0;
  // 0 for a flow that is turned off.
  uint16_t windows[kCreditedFlows] = {};
  uint32_t wants_rendezvous = 0;
  std::optional<Extension> extension = {};

  std::string Serialize() const;
  // Ignores bytes that a later release has appended.
  static absl::StatusOr<Parameters> Parse(absl::string_view bytes);
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_WIRE_H_
