// A connection's life.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_STATE_H_
#define FAULTLINE_TRANSPORT_CONNECTION_STATE_H_

#include <cstdint>

namespace faultline::internal {

// In order: a connection never returns to before kDestroying.
enum class ConnectionState : uint8_t {
  kConnecting,  // Its QPs are being made and connected.
  kReady,
  kClosing,     // Outstanding work and the goodbye are going through.
  kDraining,    // Nothing more is posted; the QPs go to ERR and flush.
  kResetting,   // The QPs go to RESET, for the endpoint's next connection.
  kDestroying,  // The QPs are with the reaper.
  kPoisoned,    // One of them refused, or a call on it has not returned.
  kGone,
};

constexpr bool MayFollow(ConnectionState from, ConnectionState to) {
  using enum ConnectionState;
  constexpr struct {
    ConnectionState from;
    ConnectionState to;
  } kTransitions[] = {
      {kConnecting, kReady},      // The handshake is done.
      {kConnecting, kDraining},   // It failed, or was given up: roll back.
      {kReady, kClosing},         // Either end closes.
      {kReady, kDraining},        // A failure, or an abrupt close.
      {kClosing, kDraining},      // Closed, failed or out of time.
      {kDraining, kResetting},    // Flushed or out of time, and re-arming.
      {kDraining, kDestroying},   // The same, and not re-arming.
      {kResetting, kGone},        // Every QP is in RESET.
      {kResetting, kDestroying},  // One is not, so they are replaced.
      {kDestroying, kGone},       // Every destroy succeeded.
      {kDestroying, kPoisoned},   // One failed, or is overdue.
      {kPoisoned, kDestroying},   // The reaper got through at last.
  };
  for (const auto& transition : kTransitions) {
    if (transition.from == from && transition.to == to) return true;
  }
  return false;
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_STATE_H_
