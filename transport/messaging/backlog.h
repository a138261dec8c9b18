// What came before its receive, kept within bounds; and what was lost.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_BACKLOG_H_
#define FAULTLINE_TRANSPORT_MESSAGING_BACKLOG_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "transport/channel/core.h"
#include "transport/channel/peer.h"
#include "transport/messaging/matcher.h"
#include "transport/operation.h"

namespace faultline::internal {

// A peer that has too much kept gets no credits. For the context's owner only.
class Backlog {
 public:
  // A loss that a receive must be told of.
  struct Notice {
    Peer* peer;  // The one that stands for anyone, if it was merged.
    const Loss* loss;
    Losses::Query query;
  };

  Backlog(ContextCore& core, Matcher& matcher, Peer& anyone)
      : core_(core), matcher_(matcher), anyone_(anyone) {}

  static size_t CostOf(const Unexpected& message);

  // The caller gives it a key, and then keeps or frees it.
  Unexpected* New(Peer& source, Flow flow, absl::string_view payload);
  void Free(Unexpected* message);
  // Deals with the credit that it came with on `channel`, which is null for
  // self(). It may be dropped at once.
  void Keep(Unexpected* message, Channel* channel);
  // Takes it out of the matcher and the accounts.
  void Unlist(Unexpected* message);
  // Null if there is none.
  Unexpected* FindClaimed(MessageId id) const;
  // Lets the peer send again on the flows that are within their bound.
  void ReleaseCredits(Peer& peer) const;

  // Gives a loss the place after all that has come so far.
  void AddLoss(Peer& peer, Loss loss);
  // The oldest loss that comes before `message` for a receive, or before
  // nothing if that is null. `named` is null if the receive is from anyone, or
  // its peer is not at hand.
  std::optional<Notice> FindLoss(Peer* named, const MatchKey& wanted,
                                 uint64_t ignore,
                                 const Unexpected* message) const;
  absl::Status Tell(const Notice& notice);
  // Whether a receive from anyone may have to be told of a drop.
  bool has_dropped() const { return !dropped_from_.empty(); }

  // The peer's connection has gone, and with it the payloads of its RTSs.
  void LosePayloads(Peer& peer);
  // The peer has ended, so its messages count against max_orphaned_bytes.
  void Orphan(Peer& peer);
  // Drops the peer's messages, and tells nobody.
  void Forget(Peer& peer);
  void ForgetOrphans();

 private:
  void SetPayload(Unexpected& message, absl::string_view payload);
  void Lose(Unexpected* message, Loss::Kind kind);
  void BoundLivePeer(Peer& peer, Flow flow, const Channel& channel);
  void BoundOrphans();

  ContextCore& core_;
  Matcher& matcher_;
  Peer& anyone_;
  uint64_t last_order_ = 0;
  std::vector<std::unique_ptr<Unexpected>> all_;
  List<Unexpected, &Unexpected::by_owner> free_;
  List<Unexpected, &Unexpected::orphan> orphans_;
  size_t orphaned_bytes_ = 0;
  // Allocated for payloads and not in use, which saves allocating again.
  size_t slack_bytes_ = 0;
  // The peers that have a drop to be told of, oldest first.
  std::deque<std::shared_ptr<Peer>> dropped_from_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_BACKLOG_H_
