#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "transport/device/retired_identities.h"
#include "transport/handshake/conversation.h"
#include "transport/handshake/messages.h"

namespace faultline::internal {
namespace {

// No one form of abseil's is in both its old and its new releases.
std::string FromHex(const std::string& hex) {
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
  }
  return bytes;
}

// xorshift64*, so that a seed gives the same run everywhere.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed * 2 + 1) {}
  size_t Below(size_t limit) {
    state_ ^= state_ >> 12;
    state_ ^= state_ << 25;
    state_ ^= state_ >> 27;
    return (state_ * 0x2545f4914f6cdd1d >> 32) % limit;
  }

 private:
  uint64_t state_;
};

Side SampleSide() {
  return {.address = {.gid = {1, 2, 3},
                      .gid_type = IBV_GID_TYPE_ROCE_V2,
                      .lid = 7,
                      .mtu = IBV_MTU_1024,
                      .max_message_bytes = 1 << 30},
          .read_depth = 16,
          .has_atomics = true,
          .parameters = "p"};
}

Offer SampleOffer() {
  Offer offer;
  offer.endpoint = 3;
  offer.attempt = 2;
  offer.epoch = 0xabcdef01;
  offer.greeting = "hi";
  offer.side = SampleSide();
  offer.lanes = {{.qp_number = 17, .psns = {{{1, 2}, {3, 4}, {5, 6}, {7, 8}}}}};
  return offer;
}

std::vector<Message> SampleMessages() {
  return {
      Hello{.instance = 1, .nonce = {2, 3}, .description = "lanes"},
      Welcome{.version = 1, .instance = 4, .nonce = {5, 6}, .description = ""},
      SampleOffer(),
      Veto(),
      Accept{.side = SampleSide(), .lanes = {{18, 1, 3}}},
      Confirm(),
      Reject{absl::StatusCode::kAborted, 1, "no"}};
}

absl::StatusOr<std::optional<Message>> Hear(Conversation& listener,
                                            const std::string& bytes) {
  const absl::Status fed = listener.Feed(bytes);
  if (!fed.ok()) return fed;
  return listener.Next();
}

// Returns the first error of Hello, Welcome and Offer.
absl::Status Converse(const JobKeys& dialer_keys, const JobKeys& acceptor_keys,
                      std::string* sent = nullptr) {
  Conversation dialer(dialer_keys);
  Conversation acceptor(acceptor_keys);
  const std::vector<Message> messages = SampleMessages();
  for (size_t i = 0; i < 3; ++i) {
    const std::string frame = (i == 1 ? acceptor : dialer).Frame(messages[i]);
    if (sent != nullptr) *sent += frame;
    const auto heard = Hear(i == 1 ? dialer : acceptor, frame);
    if (!heard.ok()) return heard.status();
    EXPECT_TRUE(heard->has_value());
  }
  return absl::OkStatus();
}

std::string Mutate(std::string bytes, Dice& dice) {
  for (size_t edits = 1 + dice.Below(3); edits > 0 && !bytes.empty(); --edits) {
    const size_t at = dice.Below(bytes.size());
    const auto byte = static_cast<char>(dice.Below(256));
    switch (dice.Below(4)) {
      case 0:
        bytes.erase(at, 1 + dice.Below(8));
        break;
      case 1:
        bytes.insert(at, 1 + dice.Below(8), byte);
        break;
      default:
        bytes[at] = byte;
    }
  }
  return bytes;
}

void ExpectInRange(const Side& side) {
  EXPECT_GE(side.address.mtu, IBV_MTU_256);
  EXPECT_LE(side.address.mtu, IBV_MTU_4096);
  EXPECT_LE(side.parameters.size(), kMaxHandshakeText);
}

void ExpectInRange(const Message& message) {
  if (const auto* offer = std::get_if<Offer>(&message)) {
    ExpectInRange(offer->side);
    EXPECT_TRUE(!offer->lanes.empty() &&
                offer->lanes.size() <= kMaxHandshakeLanes);
    for (const Offer::Lane& lane : offer->lanes) {
      EXPECT_TRUE(lane.qp_number > 0 && lane.qp_number <= kPsnMask);
      for (const PsnPair& psns : lane.psns) {
        EXPECT_LE(psns.from_dialer | psns.from_acceptor, kPsnMask);
      }
    }
  } else if (const auto* accept = std::get_if<Accept>(&message)) {
    ExpectInRange(accept->side);
    for (const Accept::Lane& lane : accept->lanes) {
      EXPECT_LT(size_t{lane.from_dialer} | lane.from_acceptor, kPsnChoices);
    }
  } else if (const auto* reject = std::get_if<Reject>(&message)) {
    EXPECT_NE(reject->code, absl::StatusCode::kOk);
  }
}

// Later releases must still read these bytes.
TEST(Handshake, Version1KeepsItsBytes) {
  Conversation dialer({"key", ""});
  Conversation acceptor({"key", ""});
  Hello of_version_1 = std::get<Hello>(SampleMessages()[0]);
  of_version_1.newest_version = 1;
  const std::string hello = dialer.Frame(of_version_1);
  ASSERT_TRUE(Hear(acceptor, hello).ok());
  EXPECT_EQ(absl::BytesToHexString(hello + acceptor.Frame(SampleMessages()[1])),
            "464c544c00010023000100010000000000000001000000000000000200000000"
            "0000000300056c616e657375aa27d523acb533f8efdee0b0c418896cb62bfd9f"
            "ab2311947e9298a80457c9464c544c0101001c00010000000000000004000000"
            "00000000050000000000000006000015a8c90a8097d1df02a5138a8dc9398c7b"
            "6cc987c5cfc1af0beace5903f0a255");
  // An offer from before it had trailing fields.
  const auto offer = Hear(
      acceptor,
      FromHex("464c544c02010062000000000000000300000002000000000000abcdef010002"
              "6869010203000000000000000000000000000000000200070000000340000000"
              "1001000170010000001100000001000000020000000300000004000000050000"
              "000600000007000000083076b59f76a24319a2d840b611d4e4aa3da76338f82c"
              "c89c39adcaedf05dca79"));
  EXPECT_EQ(EncodeMessage(offer.value().value()), EncodeMessage(SampleOffer()));
}

TEST(Handshake, ThePkeyFollowsTheFieldsOfVersion1) {
  Accept accept = {.side = SampleSide(), .lanes = {{18, 1, 3}}};
  accept.side.address.pkey = 0x8001;
  const auto type = static_cast<uint8_t>(Message(accept).index());
  const auto pkey_in = [type](const std::string& body) {
    return std::get<Accept>(DecodeMessage(type, body).value())
        .side.address.pkey;
  };
  constexpr size_t kVersion1Bytes = 42;
  const std::string body = EncodeMessage(accept);
  EXPECT_EQ(pkey_in(body), 0x8001);
  EXPECT_EQ(pkey_in(body.substr(0, kVersion1Bytes)), 0);
  EXPECT_FALSE(DecodeMessage(type, body.substr(0, kVersion1Bytes - 1)).ok());
}

TEST(Handshake, EveryMessageSurvivesBeingSplitIntoBytes) {
  Conversation speaker({});
  Conversation listener({});
  for (const Message& message : SampleMessages()) {
    std::optional<Message> heard;
    for (const char byte : speaker.Frame(message)) {
      ASSERT_FALSE(heard.has_value());
      heard = Hear(listener, std::string(1, byte)).value();
    }
    ASSERT_TRUE(heard.has_value());
    EXPECT_EQ(heard->index(), message.index());
    EXPECT_EQ(EncodeMessage(*heard), EncodeMessage(message));
  }
}

TEST(Handshake, FieldsFromALaterReleaseAreIgnored) {
  for (const Message& message : SampleMessages()) {
    const std::string body = EncodeMessage(message);
    const auto decoded =
        DecodeMessage(static_cast<uint8_t>(message.index()), body + "more");
    EXPECT_EQ(EncodeMessage(decoded.value()), body);
  }
}

TEST(Handshake, OneSharedKeyIsEnoughAtEveryStepOfARotation) {
  const std::vector<JobKeys> steps = {
      {"old", ""}, {"old", "new"}, {"new", "old"}, {"new", ""}};
  for (size_t a = 0; a < steps.size(); ++a) {
    for (size_t b = 0; b < steps.size(); ++b) {
      const bool first_and_last = a + b == 3 && a * b == 0;
      EXPECT_EQ(Converse(steps[a], steps[b]).code(),
                first_and_last ? absl::StatusCode::kPermissionDenied
                               : absl::StatusCode::kOk);
    }
  }
}

TEST(Handshake, AKeyOnOnlyOneEndIsRefused) {
  EXPECT_TRUE(absl::IsPermissionDenied(Converse({"key", ""}, {})));
  EXPECT_TRUE(absl::IsPermissionDenied(Converse({}, {"key", ""})));
}

TEST(Handshake, TheKeyIsNotSent) {
  const JobKeys keys = {"a-long-secret", ""};
  std::string sent;
  ASSERT_EQ(Converse(keys, keys, &sent), absl::OkStatus());
  EXPECT_FALSE(absl::StrContains(sent, keys.current));
}

TEST(Handshake, ARecordedOfferIsRefusedInAnotherHandshake) {
  const JobKeys keys = {"key", ""};
  const std::vector<Message> messages = SampleMessages();
  Conversation dialer(keys);
  Conversation first(keys);
  const std::string hello = dialer.Frame(messages[0]);
  ASSERT_TRUE(Hear(first, hello).ok());
  ASSERT_TRUE(Hear(dialer, first.Frame(messages[1])).ok());
  const std::string offer = dialer.Frame(messages[2]);

  Conversation second(keys);
  ASSERT_TRUE(Hear(second, hello).ok());
  second.Frame(
      Welcome{.version = 1, .instance = 4, .nonce = {9, 9}, .description = ""});
  EXPECT_TRUE(absl::IsPermissionDenied(Hear(second, offer).status()));
  EXPECT_TRUE(Hear(first, offer).ok());
}

TEST(Handshake, AFloodIsRefusedBeforeItIsStored) {
  Conversation listener({});
  EXPECT_FALSE(
      listener.Feed(std::string(Conversation::kMaxUnreadBytes + 1, 'F')).ok());
  EXPECT_FALSE(Hear(listener, std::string("FLTL\0\0\xff\xff", 8)).ok());
}

TEST(HandshakeFuzz, WhateverIsAcceptedIsInRange) {
  std::vector<std::string> frames;
  for (const Message& message : SampleMessages()) {
    frames.push_back(Conversation({}).Frame(message));
  }
  int accepted = 0;
  int refused = 0;
  for (uint64_t seed = 0; seed < 20000 && !HasFailure(); ++seed) {
    Dice dice(seed);
    Conversation listener({});
    const auto heard =
        Hear(listener, Mutate(frames[seed % frames.size()], dice));
    refused += heard.ok() ? 0 : 1;
    if (!heard.ok() || !heard->has_value()) continue;
    ++accepted;
    ExpectInRange(**heard);
    EXPECT_FALSE(HasFailure()) << "seed " << seed;
  }
  EXPECT_GT(accepted, 1000);
  EXPECT_GT(refused, 1000);
}

TEST(HandshakeFuzz, NoChangeToATaggedFrameGoesUnnoticed) {
  const JobKeys keys = {"key", ""};
  const Message hello = SampleMessages()[0];
  const std::string frame = Conversation(keys).Frame(hello);
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    Dice dice(seed);
    Conversation listener(keys);
    const auto heard = Hear(listener, Mutate(frame, dice));
    if (!heard.ok() || !heard->has_value() ||
        std::holds_alternative<Reject>(**heard)) {
      continue;
    }
    ASSERT_EQ(EncodeMessage(**heard), EncodeMessage(hello)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace faultline::internal
