// What two ends tell each other, and what they make of it.
#include "transport/channel/terms.h"

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "transport/channel/layout.h"
#include "transport/channel/wire.h"

namespace faultline::internal {
namespace {

// All that a peer with handshake version 1 sends.
constexpr size_t kBaseBytes = 24;

Parameters Usual(uint32_t epoch = 1) {
  return {.domain = 7,
          .message_buffer_bytes = 8192,
          .windows = {16, 64, 64, 16},
          .extension = Parameters::Extension{
              .epoch = epoch,
              .pads = 1,
              .history = {3, {4, 5, 6}, {1, 2, 3}, {{10, 11}, {12, 13}}}}};
}

Terms Settled(const Parameters& own, const Parameters& peer,
              uint32_t max_message_bytes = 1 << 20) {
  return Terms::Settle(own, {.epoch = 99,
                             .peer_parameters = peer.Serialize(),
                             .max_message_bytes = max_message_bytes})
      .value();
}

TEST(Parameters, SurviveTheWireWhateverALaterReleaseAppends) {
  const std::string bytes = Usual().Serialize();
  const Parameters parsed = Parameters::Parse(bytes + "later").value();
  EXPECT_EQ(parsed.Serialize(), bytes);
  EXPECT_EQ(parsed.extension.value().history.latest.at(1).context, 13u);
}

TEST(Parameters, AreRefusedIfCutAnywhereButWhereVersionOneEnds) {
  const std::string bytes = Usual().Serialize();
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_EQ(Parameters::Parse(bytes.substr(0, size)).ok(), size == kBaseBytes)
        << size;
  }
}

TEST(Parameters, FitAHandshakeWithTheLongestHistory) {
  Parameters parameters = Usual();
  parameters.extension->history.latest.resize(SendHistory::kMostLabels);
  EXPECT_LE(parameters.Serialize().size(), kMaxParameterBytes);
}

TEST(Parameters, AreRefusedWithAWindowOrABufferThatCannotWork) {
  void (*const faults[])(Parameters&) = {
      [](Parameters& p) { p.windows[kMessages] = kMaxWindow + 1; },
      [](Parameters& p) { p.windows[kControl] = kMinControlWindow - 1; },
      [](Parameters& p) { p.message_buffer_bytes = kMinBufferBytes - 1; }};
  for (const auto spoil : faults) {
    Parameters parameters = Usual();
    spoil(parameters);
    EXPECT_TRUE(absl::IsInvalidArgument(
        Parameters::Parse(parameters.Serialize()).status()));
  }
}

TEST(Terms, EachEndSendsWithTheEpochThatTheOtherChose) {
  const Terms terms = Settled(Usual(1), Usual(2));
  EXPECT_EQ(terms.receive_epoch, 1u);
  EXPECT_EQ(terms.send_epoch, 2u);
  EXPECT_EQ(terms.trailer_bytes, sizeof(Trailer));
}

TEST(Terms, AnOldPeerGetsTheHandshakesEpochAndNoTrailersOrPads) {
  Parameters old = Usual();
  old.extension.reset();
  const Terms terms = Settled(Usual(), old);
  EXPECT_EQ(terms.send_epoch, 99u);
  EXPECT_EQ(terms.receive_epoch, 99u);
  EXPECT_EQ(terms.trailer_bytes + terms.pad_bytes, 0u);
}

TEST(Terms, PadsNeedAGatherEntryAtBothEnds) {
  Parameters narrow = Usual();
  narrow.extension->pads = 0;
  EXPECT_EQ(Settled(Usual(), Usual(), 1000).part_bytes(), 1000 - kPadBytes);
  EXPECT_EQ(Settled(narrow, Usual()).pad_bytes, 0u);
  EXPECT_EQ(Settled(Usual(), narrow).pad_bytes, 0u);
}

TEST(Terms, AnEagerMessageFitsBothBuffersAndThePath) {
  Parameters small = Usual();
  small.message_buffer_bytes = 200;
  small.wants_rendezvous = 1;
  EXPECT_EQ(Settled(small, Usual()).tagged_eager_limit, 200 - kEagerOverhead);
  EXPECT_EQ(Settled(Usual(), small).eager_limit, 200 - kEagerOverhead);
  EXPECT_EQ(Settled(Usual(), small).tagged_eager_limit, 0u);
  EXPECT_EQ(Settled(Usual(), small, 150).eager_limit, 150 - kEagerOverhead);
  EXPECT_FALSE(Terms::Settle(Usual(), {.peer_parameters = small.Serialize(),
                                       .max_message_bytes = 127})
                   .ok());
}

TEST(Terms, AFlowThatIsOffHereIsOffAtThePeer) {
  Parameters own = Usual();
  own.windows[kOneSided] = 0;
  EXPECT_EQ(Settled(own, Usual()).peer.windows[kOneSided], 0);
}

TEST(Layout, KeepsItsTableOnlyWithAPeerThatLaysThePurposesOutAlike) {
  const Layout own({});
  const auto lanes_with = [&own](const DataPathOptions& options) {
    const Layout peer(options);
    const size_t lanes = own.With({peer.description(), 2}).size();
    EXPECT_EQ(peer.With({own.description(), 2}).size(), lanes);
    return lanes;
  };
  DataPathOptions deeper = {.srq_depth = 64};
  deeper.lanes[1].receive_depth *= 2;
  EXPECT_EQ(lanes_with(deeper), 5u);
  EXPECT_EQ(lanes_with({.receive_into_device_memory = true}), 5u);
  EXPECT_EQ(lanes_with({.one_sided = false}), 1u);
  EXPECT_EQ(lanes_with({.lanes = {{}}}), 1u);
}

TEST(Layout, GivesSignalsAndNotificationsAHeaderWhereTheyShareALane) {
  DataPathOptions options;
  options.lanes[2].purposes |= LaneOptions::kBarrier;
  options.lanes.erase(options.lanes.begin());
  const Layout layout(options);
  EXPECT_EQ(layout.With({layout.description(), 2})[1].receives,
            LaneOptions::Receives::kPooled);
  EXPECT_EQ(layout.With({layout.description(), 1})[1].receives,
            LaneOptions::Receives::kEmpty);
}

TEST(Layout, ReceivesIntoAGpuOnOneLaneFromAnOldPeer) {
  const Layout host({});
  const Layout gpu({.receive_into_device_memory = true});
  EXPECT_EQ(host.With({host.description(), 1}).size(), 5u);
  EXPECT_EQ(gpu.With({host.description(), 1}).size(), 1u);
  EXPECT_NE(gpu.description(), host.description()) << "the old peer's test";
}

}  // namespace
}  // namespace faultline::internal
