// What the benchmarks share. A benchmark whose work fails must not report a
// figure, so everything here ends the program on an error.
#ifndef FAULTLINE_TOOLS_BENCH_SUPPORT_H_
#define FAULTLINE_TOOLS_BENCH_SUPPORT_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "transport/transport.h"

namespace faultline::bench {

[[noreturn]] void Die(absl::string_view why);

inline void Must(bool holds, const char* what) {
  if (!holds) Die(what);
}

inline void Must(const absl::Status& status) {
  if (!status.ok()) Die(status.message());
}

template <typename T>
T Must(absl::StatusOr<T> value) {
  Must(value.status());
  return *std::move(value);
}

// One lane; with receives from an SRQ if `srq_depth` is positive.
ContextOptions OneLane(int srq_depth);

// Two connected contexts that one thread drives.
struct ContextPair {
  ContextPair(const Backend& client_backend, const Backend& server_backend,
              absl::string_view address);

  // Makes progress on both, and lets a moment pass if neither had any.
  void Step() const;

  std::unique_ptr<Context> client;
  std::unique_ptr<Context> server;
  Endpoint to_server;
  Endpoint to_client;
};

}  // namespace faultline::bench

#endif  // FAULTLINE_TOOLS_BENCH_SUPPORT_H_
