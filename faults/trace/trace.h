// Reads a trace, as docs/traces.md describes it, into memory.
#ifndef FAULTLINE_FAULTS_TRACE_TRACE_H_
#define FAULTLINE_FAULTS_TRACE_TRACE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "transport/verbs/names.h"
#include "transport/verbs/trace_event.h"

namespace faultline::faults {

inline constexpr size_t kMaxTraceBytes = size_t{256} << 20;
inline constexpr size_t kMaxTraceLineBytes = size_t{1} << 20;
inline constexpr size_t kMaxTraceFields = 64;

// Points into its Trace.
struct TraceLine {
  bool Has(absl::string_view key) const { return Find(key) != nullptr; }
  const TraceField* Find(absl::string_view key) const;
  // Empty if the field is absent, or is a number.
  absl::string_view Text(absl::string_view key) const;
  int64_t Number(absl::string_view key, int64_t otherwise = 0) const;
  // A field that is a name from `names`, or a number.
  std::optional<int> Named(absl::string_view key, const NameTable& names) const;

  int number = 0;  // In the file, from 1.
  int64_t time_ns = 0;
  absl::string_view host;
  absl::string_view kind;
  std::vector<TraceField> fields;  // All but those three.
};

struct Trace {
  std::string source;
  std::vector<TraceLine> lines;
  // The file ends in part of a line, which was left out.
  bool cut_off = false;
  std::unique_ptr<std::string> storage;
};

// An error is kInvalidArgument, and reads "SOURCE:LINE: cause", or without the
// line.
absl::StatusOr<Trace> ParseTrace(std::string bytes,
                                 absl::string_view source = "trace");

// "-" is standard input.
absl::StatusOr<Trace> LoadTrace(const std::string& path);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_TRACE_H_
