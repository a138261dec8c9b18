// A batch's pieces, checked and merged, and how far it has got.
#ifndef FAULTLINE_TRANSPORT_RAILS_BATCH_H_
#define FAULTLINE_TRANSPORT_RAILS_BATCH_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "transport/batch.h"
#include "transport/channel/core.h"
#include "transport/memory/list.h"
#include "transport/rails/route.h"

namespace faultline::internal {

// A local region and a remote one, between which some pieces go.
struct Binding {
  Registration* registration;  // The batch is one of its users.
  RemoteKey key;
  // Devices that would not register the memory, by index, and why not.
  std::vector<int> refused_by = {};
  absl::Status refusal = {};
};

// Pieces that are neighbours at both ends.
struct Segment {
  char* data;
  uint64_t offset;
  size_t size;
  size_t binding;
};

// A run of bytes, which starts within a segment and may go on through the next.
struct Stretch {
  size_t segment = 0;
  size_t skipped = 0;
  uint64_t bytes = 0;
};

struct Batch {
  struct Mark {
    std::shared_ptr<Route> route;
    uint64_t number = 0;  // 0 until it is sent.
  };
  struct Notification {
    uint64_t tag;
    std::string payload;
    uint16_t matching_context;
  };

  static absl::StatusOr<std::unique_ptr<Batch>> Of(
      ContextCore& core, absl::Span<const PutPiece> pieces,
      const BatchOptions& options);
  static absl::StatusOr<std::unique_ptr<Batch>> Of(
      ContextCore& core, absl::Span<const GetPiece> pieces,
      const BatchOptions& options);

  Batch() = default;
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch();

  int access() const {
    return reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  }
  // The first cause counts.
  void Fail(const absl::Status& cause) {
    status.Update(cause);
    to_do.clear();
  }

  bool reads = false;
  bool is_flush = false;  // It only waits for those before it.
  std::vector<Binding> bindings;
  std::unique_ptr<Segment[]> segments;  // As many as make up `bytes`.
  uint64_t bytes = 0;
  Notification notification = {};
  bool owes_notification = false;
  bool is_notifying = false;

  // Null once it has its result and holds nothing.
  Operation* operation = nullptr;
  std::vector<Stretch> to_do;  // The last is next.
  // Its chunks and its notification: those with no result yet, those that wait
  // for a fence, and those whose buffers a NIC may still reach.
  int in_flight = 0;
  int lost = 0;
  int unreleased = 0;
  std::vector<uint32_t> losses;  // Of the connections that failed under it.
  absl::Status last_loss;
  std::vector<Mark> marks;  // One for each rail that it has written over.
  absl::Status status;
  bool may_have_landed = false;
  absl::Time waits_until = absl::InfiniteFuture();  // Set by its timeout.
  bool concluded = false;

  ListLinks<Batch> in_order;
  ListLinks<Batch> issue_links;
  ListLinks<Batch> settle_links;
  bool is_issuing = false;
  bool is_settling = false;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_RAILS_BATCH_H_
