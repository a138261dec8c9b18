// The calls that make and move one connection's QPs.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_QUEUE_PAIRS_H_
#define FAULTLINE_TRANSPORT_CONNECTION_QUEUE_PAIRS_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "transport/device/path.h"
#include "transport/device/quirks.h"
#include "transport/options.h"
#include "transport/platform/platform.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

// Plain data, which a blocking-work thread borrows for one method at a time. It
// owns no verbs object: the connection adopts each QP that Prepare made, also
// when Prepare fails.
struct QueuePairs {
  struct Lane {
    ibv_qp_init_attr request = {};
    unsigned int access = 0;
    uint8_t service_level = 0;

    // Set before Prepare for a QP that is re-armed.
    ibv_qp* qp = nullptr;
    ibv_qp_cap granted = {};

    // Set before Activate.
    uint32_t peer_qp_number = 0;
    uint32_t first_send_psn = 0;
    uint32_t first_receive_psn = 0;
    // Brought up to date by Halt.
    uint32_t next_send_psn = 0;
    uint32_t next_receive_psn = 0;
    bool next_psns_known = false;
    // Whether the device has said that it is in ERR.
    bool halted = false;
  };

  // Chooses the path, creates the QPs that are missing, and moves all to INIT.
  absl::Status Prepare();
  // Moves them to RTR and RTS.
  absl::Status Activate();
  // Moves them to ERR. An error says that one may not be there.
  absl::Status Halt();
  // Moves them to RESET, and checks that they are.
  absl::Status Reset();

  // The smaller of both ends'.
  ibv_mtu PathMtu() const;

  Verbs& verbs;
  Platform& platform;
  std::shared_ptr<const NetworkOptions> options;
  Quirks quirks;
  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  uint8_t port = 0;
  std::vector<Lane> lanes = {};

  Path path = {};
  // Known before Prepare on the accepting end, and before Activate on both.
  std::optional<PortAddress> peer = {};
  BootstrapEnds bootstrap = {};
  uint8_t read_depth = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_QUEUE_PAIRS_H_
