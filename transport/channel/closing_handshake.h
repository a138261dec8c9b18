// The exchange of goodbyes that ends a connection gracefully.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_CLOSING_HANDSHAKE_H_
#define FAULTLINE_TRANSPORT_CHANNEL_CLOSING_HANDSHAKE_H_

#include <cassert>
#include <cstdint>

namespace faultline::internal {

// Each end says goodbye when all that it sent has arrived. It has finished when
// that is acknowledged, and it has all that came before the other's goodbye.
// This only decides; the channel acts.
class ClosingHandshake {
 public:
  // How the connection stands.
  struct Facts {
    // Every message that the peer has said it sent is here.
    bool all_arrived = false;
    // No control message waits for a credit.
    bool controls_sent = false;
    // And none for its acknowledgement.
    bool controls_acknowledged = false;
    // No rendezvous is under way, and all of the user's work is acknowledged.
    bool work_done = false;
  };
  enum class Step : uint8_t {
    kWait,
    kPeerFinished,  // It sends nothing more, and answers no RTS.
    kConfirmWork,   // Ask for the acknowledgements that are missing.
    kSayGoodbye,
    kFinished,
  };

  // This end takes no new work.
  void Begin() {
    if (own_ == Own::kOpen) own_ = Own::kFinishingWork;
  }
  void OnGoodbye() {
    if (peer_ == Other::kOpen) peer_ = Other::kSaidGoodbye;
  }

  // Call until it says kWait or kConfirmWork. The others each come once.
  Step Next(const Facts& facts) {
    if (peer_ == Other::kSaidGoodbye && facts.all_arrived) {
      peer_ = Other::kFinished;
      return Step::kPeerFinished;
    }
    if (!facts.controls_sent) return Step::kWait;
    if (own_ == Own::kFinishingWork) {
      if (!facts.work_done) return Step::kConfirmWork;
      own_ = Own::kSaidGoodbye;
      return Step::kSayGoodbye;
    }
    if (!OnlyAwaitsAcknowledgement() || !facts.controls_acknowledged) {
      return Step::kWait;
    }
    Finish();
    return Step::kFinished;
  }

  // A peer that has both goodbyes may go before it has acknowledged ours, so an
  // error at this point is the end of the handshake, and no failure.
  bool OnlyAwaitsAcknowledgement() const {
    return own_ == Own::kSaidGoodbye && peer_ == Other::kFinished;
  }
  void Finish() {
    assert(OnlyAwaitsAcknowledgement());
    own_ = Own::kFinished;
  }

  // Whether either end is closing.
  bool under_way() const { return own_ != Own::kOpen || peer_ != Other::kOpen; }
  bool said_goodbye() const { return own_ >= Own::kSaidGoodbye; }
  bool finished() const { return own_ == Own::kFinished; }

 private:
  enum class Own : uint8_t { kOpen, kFinishingWork, kSaidGoodbye, kFinished };
  enum class Other : uint8_t { kOpen, kSaidGoodbye, kFinished };

  Own own_ = Own::kOpen;
  Other peer_ = Other::kOpen;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_CLOSING_HANDSHAKE_H_
