// Chooses a route for the next part of a batch, and makes that one chain.
#ifndef FAULTLINE_TRANSPORT_RAILS_STRIPER_H_
#define FAULTLINE_TRANSPORT_RAILS_STRIPER_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "transport/rails/batch.h"
#include "transport/rails/route.h"

namespace faultline::internal {

// Requests that are posted together, and of which the last is signalled.
struct Chunk {
  Batch* batch;
  std::shared_ptr<Route> route;
  Stretch stretch = {};
  size_t requests = 0;
  uint64_t last_id = 0;  // The wr_id of the last of them.
  bool is_released = false;
  bool awaits_fence = false;
};

struct RouteChoice {
  std::shared_ptr<Route> route;  // Null if none can take the next part now.
  // Set if that is not for lack of room: why none of them ever could.
  absl::Status refusal = {};
};

// Rails come before the endpoint's own connection, ports that are up before
// those that are not, the nearest to the memory before others, and then the
// port with least to do.
RouteChoice ChooseRoute(ContextCore& core, Batch& batch,
                        absl::Span<const std::shared_ptr<Route>> routes);

// Whether ChooseRoute could give it.
bool HasRoom(const Route& route);

// Takes the next part from `batch.to_do`, and leaves its requests in
// `core.chain`. `routes` is how many share the batch.
Chunk CutChunk(ContextCore& core, Batch& batch, std::shared_ptr<Route> route,
               size_t routes);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_RAILS_STRIPER_H_
