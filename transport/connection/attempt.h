// One try at a handshake, on either end. messages.h shows its course.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_ATTEMPT_H_
#define FAULTLINE_TRANSPORT_CONNECTION_ATTEMPT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "transport/connection/connection.h"
#include "transport/connection/data_plane.h"
#include "transport/connection/retries.h"
#include "transport/device/environment.h"
#include "transport/handshake/messages.h"
#include "transport/handshake/stream.h"

namespace faultline::internal {

// The same attributes would be refused again, so such a cause is worth one
// attempt on each port.
int AttemptsWorth(const absl::Status& cause, size_t ports);

// This context, as it introduces itself.
struct Introduction {
  uint64_t instance = 0;
  std::string description;
};

// Has no timer of its own: whoever owns it calls Advance from its Step.
class Attempt {
 public:
  enum class Progress : uint8_t {
    kWaiting,
    // The peer is authenticated. Call Attach or Abort, now or later.
    kNeedsConnection,
    // Both ends' QPs are in RTS, and the dialer's have reached the other's.
    kDone,
    kFailed,
  };

  // With an `offer` it dials, and fills in the offer's epoch, side and lanes.
  Attempt(Environment& env, const Introduction& self,
          std::unique_ptr<HandshakeStream> stream, std::optional<Offer> offer,
          absl::Time deadline);

  // Has `owner` woken when there is more to do.
  Progress Advance(EventHandler& owner);
  // `connection` must outlive the attempt, and wake its owner. It is on one of
  // `ports` that could be tried.
  void Attach(Connection& connection, size_t ports);
  // Fails the attempt, and tells the peer why if it can.
  void Abort(AttemptFailure failure);

  HandshakeStream& stream() { return *stream_; }
  bool dialer() const { return dialer_; }
  bool attached() const { return connection_ != nullptr; }
  // Whether data from the peer would show that it is done.
  bool peer_may_be_ready() const {
    return stage_ >= Stage::kProving && stage_ <= Stage::kConfirming;
  }
  bool awaits_confirm() const { return stage_ == Stage::kAwaitConfirm; }
  const AttemptFailure& failure() const { return failure_; }

  // Valid from kNeedsConnection on.
  uint64_t peer_instance() const { return peer_.instance; }
  PeerIntroduction peer_introduction() const {
    return {peer_.description, version_,
            dialer_ ? std::nullopt : std::optional(origin()),
            offer_.reconnecting};
  }
  OriginId origin() const { return {peer_.instance, offer_.endpoint}; }
  const Offer& offer() const { return offer_; }

 private:
  enum class Stage : uint8_t {
    kStart,
    kAwaitHello,
    kAwaitWelcome,
    kAwaitOffer,
    kNeedsConnection,
    kPreparing,
    kAwaitAccept,
    kAwaitNewOffer,
    kActivating,
    kProving,
    kAwaitConfirm,
    kConfirming,
    kDone,
    kFailed,
  };

  bool over() const { return stage_ >= Stage::kDone; }
  void ReadMessages();
  void Handle(Message message);
  void FollowConnection();
  void CheckStream();
  void Refuse(absl::Status cause);
  Agreement agreement() const;
  Nonce NewNonce();
  Side OwnSide() const;
  bool HasLanes(size_t peer_lanes);

  // The dialer's steps.
  void OnWelcome(Welcome welcome);
  void SendOffer();
  std::optional<uint32_t> DrawPsn(size_t lane, Direction direction);
  void OnAccept(Accept accept);

  // The acceptor's steps.
  void OnHello(Hello hello);
  void AnswerOffer();
  std::optional<uint8_t> ChoosePsn(size_t lane, Direction direction,
                                   uint32_t PsnPair::* which) const;

  Environment& env_;
  const Introduction& self_;
  const std::unique_ptr<HandshakeStream> stream_;
  const bool dialer_;
  const absl::Time deadline_;
  Stage stage_;
  Introduction peer_;
  uint16_t version_ = 0;
  Offer offer_;
  Accept accept_;
  int vetoes_ = 0;
  Connection* connection_ = nullptr;
  size_t ports_ = 1;
  AttemptFailure failure_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_ATTEMPT_H_
