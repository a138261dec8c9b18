#include "transport/messaging/backlog.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "gtest/gtest.h"
#include "transport/testing/rig.h"

namespace faultline::internal {
namespace {

// What an empty message counts for.
constexpr size_t kCost = 128;

// Keeps each message that the rig's channel brings.
class KeepingBacklog : public testing::Test, private Inbox {
 protected:
  KeepingBacklog() { rig_.core().inbox = this; }

  Unexpected* Keep(Peer& peer, uint64_t tag, Channel* channel = nullptr) {
    Unexpected* message = backlog_.New(peer, kMessages, {});
    message->key = {tag, peer.id};
    backlog_.Keep(message, channel);
    return message;
  }
  std::optional<Backlog::Notice> LossFor(const MatchKey& key, Peer* named) {
    return backlog_.FindLoss(named, key, 0, matcher_.FindMessage(key, 0));
  }
  static std::shared_ptr<Peer> NewPeer(uint64_t id) {
    auto peer = std::make_shared<Peer>();
    peer->id = EndpointId{id};
    return peer;
  }
  int CreditsReturned() {
    rig_.Progress();
    int credits = 0;
    for (const PostedSend& send : rig_.qp(kControl).sends) {
      credits += ControlOf(send).credits[kMessages];
    }
    return credits;
  }

  Rig rig_{{.data = {.lanes = {{.receive_depth = 4}},
                     .max_unexpected_bytes = 2 * kCost,
                     .max_orphaned_bytes = 2 * kCost}}};
  Matcher matcher_;
  std::shared_ptr<Peer> anyone_ = NewPeer(0);
  Backlog backlog_{rig_.core(), matcher_, *anyone_};

  void TearDown() override { rig_.Quiesce(); }

 private:
  void OnEager(Channel& channel, const char*, size_t, size_t count) override {
    for (; count > 0; --count) Keep(channel.peer(), 0, &channel);
  }
  void OnMessage(Channel&, const Header&, absl::string_view) override {}
  void OnCookie(Channel&, Flow, uint32_t) override {}
  void OnStarted(Channel&) override {}
  void OnEnded(Peer&, const absl::Status&) override {}
  void OnConcluded(Peer&, const absl::Status&) override {}
};

TEST_F(KeepingBacklog, WithholdsCreditsBeyondTheBoundUntilItIsBackWithin) {
  for (int i = 0; i < 4; ++i) rig_.PeerSends("");
  EXPECT_EQ(CreditsReturned(), 2);
  for (const int credits : {2, 4}) {
    Unexpected* oldest = matcher_.FindMessage({}, 0);
    backlog_.Unlist(oldest);
    backlog_.Free(oldest);
    EXPECT_EQ(CreditsReturned(), credits);
  }
}

TEST_F(KeepingBacklog, DropsTheOldestOrphanAndTellsOneReceiveFromAnyone) {
  const std::shared_ptr<Peer> peer = NewPeer(2);
  for (const uint64_t tag : {7, 7, 8}) Keep(*peer, tag);
  EXPECT_FALSE(backlog_.has_dropped());
  backlog_.Orphan(*peer);
  EXPECT_FALSE(LossFor({8}, nullptr).has_value());
  const std::optional<Backlog::Notice> notice = LossFor({7}, nullptr);
  ASSERT_TRUE(notice.has_value());
  EXPECT_EQ(notice->peer, peer.get());
  EXPECT_FALSE(backlog_.Tell(*notice).ok());
  EXPECT_FALSE(backlog_.has_dropped());
  EXPECT_NE(matcher_.FindMessage({7}, 0), nullptr);
}

TEST_F(KeepingBacklog, ForgetsTheSourceOfOldDropsButNotTheDrops) {
  const std::weak_ptr<Peer> first = [this] {
    const std::shared_ptr<Peer> peer = NewPeer(1);
    Keep(*peer, 1);
    backlog_.Orphan(*peer);
    return peer;
  }();
  for (uint64_t id = 2; id < 100; ++id) {
    const std::shared_ptr<Peer> peer = NewPeer(id);
    Keep(*peer, id);
    backlog_.Orphan(*peer);
  }
  EXPECT_TRUE(first.expired());
  for (uint64_t tag = 1; tag < 98; ++tag) {
    EXPECT_TRUE(LossFor({tag}, nullptr).has_value()) << tag;
  }
}

TEST_F(KeepingBacklog, AnRtsWhoseConnectionHasGoneKeepsItsPlaceAsALoss) {
  const std::shared_ptr<Peer> peer = NewPeer(2);
  Unexpected* before = Keep(*peer, 7);
  Keep(*peer, 7)->form = Unexpected::Form::kRts;
  Keep(*peer, 7);
  backlog_.LosePayloads(*peer);
  EXPECT_EQ(peer->unexpected_bytes[kMessages], 2 * kCost);
  EXPECT_FALSE(LossFor({7}, nullptr).has_value());
  backlog_.Unlist(before);
  backlog_.Free(before);
  EXPECT_TRUE(LossFor({7}, nullptr).has_value());
}

TEST_F(KeepingBacklog, TheIdOfAClaimedMessageWorksOnlyUntilItIsFreed) {
  Unexpected* message = backlog_.New(rig_.peer(), kMessages, "x");
  const MessageId id{message->id};
  EXPECT_EQ(backlog_.FindClaimed(id), nullptr);
  message->claimed = true;
  EXPECT_EQ(backlog_.FindClaimed(id), message);
  backlog_.Free(message);
  backlog_.New(rig_.peer(), kMessages, "y")->claimed = true;
  EXPECT_EQ(backlog_.FindClaimed(id), nullptr);
}

}  // namespace
}  // namespace faultline::internal
