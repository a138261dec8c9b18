// The lane table, checked and worked out.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_LAYOUT_H_
#define FAULTLINE_TRANSPORT_CHANNEL_LAYOUT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "transport/channel/wire.h"
#include "transport/lanes.h"

namespace faultline::internal {

// The lanes of a table, and the one that stands in for them all.
inline constexpr int kMaxLaneShapes = kFlows + 1;

struct LaneShape : LaneOptions {
  bool Carries(int flow) const { return (purposes >> flow & 1) != 0; }
  // "regular+large".
  std::string Name() const;

  // Tells this lane's pool and SRQ from the others of a device.
  int index = 0;
  // The receive queue's depth.
  int receive_slots = 0;
  bool uses_srq = false;
};

absl::Status CheckDataPathOptions(const DataPathOptions& options);

// Immutable, so connections point into it.
class Layout {
 public:
  // `options` must have passed the check.
  explicit Layout(const DataPathOptions& options);

  const std::string& description() const { return description_; }
  // The lanes to use with a peer. Both ends arrive at the same ones.
  const std::vector<LaneShape>& With(absl::string_view peer_description) const {
    return peer_description == description_ ? table_ : single_;
  }
  // The size of a buffer that holds an eager message.
  uint32_t message_buffer_bytes() const { return message_buffer_bytes_; }
  // How many SRQs complete into CQs of that number.
  int SrqsOn(int cq) const;

 private:
  std::vector<LaneShape> table_;
  std::vector<LaneShape> single_;
  std::string description_;
  uint32_t message_buffer_bytes_ = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_LAYOUT_H_
