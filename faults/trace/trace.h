// Reads a trace, as docs/traces.md describes it, into memory.
#ifndef FAULTLINE_FAULTS_TRACE_TRACE_H_
#define FAULTLINE_FAULTS_TRACE_TRACE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "faults/trace/trace_line.h"

namespace faultline::faults {

inline constexpr size_t kMaxTraceBytes = size_t{256} << 20;
inline constexpr size_t kMaxTraceLineBytes = size_t{1} << 20;
inline constexpr size_t kMaxTraceFields = 64;

struct Trace {
  std::string source;
  std::vector<TraceLine> lines;
  // The file ends in part of a line, which was left out.
  bool cut_off = false;
  int parts = 0;  // How many traces were joined to make it.
  std::unique_ptr<LineStore> store = std::make_unique<LineStore>();
};

// An error is kInvalidArgument, and reads "SOURCE:LINE: cause", or without the
// line.
absl::StatusOr<Trace> ParseTrace(absl::string_view bytes,
                                 absl::string_view source = "trace");

// "-" is standard input.
absl::StatusOr<Trace> LoadTrace(const std::string& path);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_TRACE_H_
