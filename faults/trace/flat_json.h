// Parses the one shape of JSON that a trace line has.
#ifndef FAULTLINE_FAULTS_TRACE_FLAT_JSON_H_
#define FAULTLINE_FAULTS_TRACE_FLAT_JSON_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "transport/verbs/trace_event.h"

namespace faultline::faults {

// Reads an object whose values are strings and 64-bit integers. Strings are
// unescaped in place, so `fields` point into `text`. After an error, `fields`
// holds the members before it.
absl::Status ParseFlatJson(absl::Span<char> text, size_t max_fields,
                           std::vector<TraceField>& fields);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_FLAT_JSON_H_
