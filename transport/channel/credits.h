// End-to-end flow control: a message may be sent only if a receive awaits it.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_CREDITS_H_
#define FAULTLINE_TRANSPORT_CHANNEL_CREDITS_H_

#include <array>
#include <cassert>
#include <cstdint>
#include <utility>

#include "transport/channel/wire.h"

namespace faultline::internal {

// Each of this end's credits is at any time with the peer, used by a message
// that is being dealt with, withheld, or due to be returned.
class Credits {
 public:
  // The peer's credits are as `own` promised, and this end's as `peer` did.
  void Open(const Parameters& own, const Parameters& peer) {
    const bool extended = own.extension && peer.extension;
    for (int flow = 0; flow < kCreditedFlows; ++flow) {
      const auto at_first = [&](const Parameters& end) -> uint16_t {
        const bool withheld = extended && flow != kControl &&
                              (end.extension->withheld >> flow & 1) != 0;
        return withheld ? 0 : end.windows[flow];
      };
      flows_[flow] = {
          .available = at_first(peer),
          .peer_window = peer.windows[flow],
          .window = own.windows[flow],
          .granted = at_first(own),
          .withheld = static_cast<uint16_t>(own.windows[flow] - at_first(own))};
      if (own.windows[flow] != 0) {
        flows_[flow].return_at = (own.windows[flow] + 1) / 2;
      }
    }
  }

  // Sending.

  bool Has(Flow flow) const { return flows_[flow].available > 0; }
  // The last one is kept for a message that gives the peer one, so that both
  // ends can never be left with none.
  bool HasForControl() const {
    const Account& control = flows_[kControl];
    return control.available > (control.due > 0 ? 0 : 1);
  }
  void Spend(Flow flow) {
    assert(Has(flow));
    --flows_[flow].available;
  }
  // False, with nothing changed, if that is more than the peer has receives.
  [[nodiscard]] bool Refill(const uint16_t (&counts)[kCreditedFlows]) {
#pragma GCC unroll 4
    for (int flow = 0; flow < kCreditedFlows; ++flow) {
      const Account& account = flows_[flow];
      if (counts[flow] > account.peer_window - account.available) return false;
    }
#pragma GCC unroll 4
    for (int flow = 0; flow < kCreditedFlows; ++flow) {
      flows_[flow].available += counts[flow];
    }
    return true;
  }

  // Receiving.

  uint16_t window(Flow flow) const { return flows_[flow].window; }
  // How many more messages the peer may send.
  uint16_t granted(Flow flow) const { return flows_[flow].granted; }
  // Messages have come. Each must then be returned or withheld.
  void Use(Flow flow, uint16_t count) {
    assert(count <= granted(flow));
    flows_[flow].granted -= count;
  }
  // Whether enough are now due to be worth a message.
  bool Return(Flow flow, uint16_t count) {
    Account& account = flows_[flow];
    account.due += count;
    assert(account.granted + account.due + account.withheld <= account.window);
    return account.due >= account.return_at;
  }
  void Withhold(Flow flow) { ++flows_[flow].withheld; }
  // Returns those that were withheld.
  bool Release(Flow flow) {
    return flows_[flow].withheld != 0 &&
           Return(flow, std::exchange(flows_[flow].withheld, 0));
  }
  bool AreDue() const {
#pragma GCC unroll 4
    for (const Account& account : flows_) {
      if (account.due >= account.return_at) return true;
    }
    return false;
  }
  // Hands all that are due to the peer. Their receives must have been posted.
  void Grant(uint16_t (&counts)[kCreditedFlows]) {
#pragma GCC unroll 4
    for (int flow = 0; flow < kCreditedFlows; ++flow) {
      counts[flow] = std::exchange(flows_[flow].due, 0);
      flows_[flow].granted += counts[flow];
    }
  }

 private:
  struct Account {
    uint16_t available = 0;
    uint16_t peer_window = 0;
    uint16_t window = 0;
    uint16_t granted = 0;
    uint16_t due = 0;
    uint16_t withheld = 0;
    uint16_t return_at = UINT16_MAX;
  };

  std::array<Account, kCreditedFlows> flows_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_CREDITS_H_
