// One call that connects to many peers.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_CONNECT_BATCH_H_
#define FAULTLINE_TRANSPORT_CONNECTION_CONNECT_BATCH_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "transport/connection/directory.h"
#include "transport/device/event_loop.h"
#include "transport/peer.h"

namespace faultline::internal {

// OK, or how many failed and, for each kind of cause, who.
absl::Status Summarize(absl::Span<const PeerResult> results);

class ConnectBatch final : public EventHandler,
                           public std::enable_shared_from_this<ConnectBatch> {
 public:
  // Called once, from Step. May destroy the batch.
  using Done = std::function<void(std::vector<PeerResult>)>;

  ConnectBatch(Directory& directory, absl::Time deadline, Done done)
      : EventHandler(*directory.env().loop),
        directory_(directory),
        deadline_(deadline),
        done_(std::move(done)) {
    Wake();
  }

  // Before the next Poll, for each peer in order.
  void Add(std::string address, const std::string& greeting);
  void AddRefused(std::string address, absl::Status why);

 private:
  void Step() override;

  Directory& directory_;
  const absl::Time deadline_;
  Done done_;
  std::vector<PeerResult> results_;
  size_t unfinished_ = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_CONNECT_BATCH_H_
