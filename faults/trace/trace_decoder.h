// Turns the bytes of a trace into UTF-8, as they come. Traces may have been
// joined, and each has its own encoding.
#ifndef FAULTLINE_FAULTS_TRACE_TRACE_DECODER_H_
#define FAULTLINE_FAULTS_TRACE_TRACE_DECODER_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "text/decoder.h"

namespace faultline::faults {

inline constexpr absl::string_view kHeaderStart = "{\"faultline_trace\"";

class TraceDecoder {
 public:
  // The text of the next bytes, or of some of them.
  absl::StatusOr<std::string> Decode(absl::string_view bytes, bool last);
  // Whether a trace has ended in part of a character.
  bool cut_off() const { return cut_off_; }

 private:
  absl::Status Take(size_t count, bool ends_a_trace, std::string& text);

  std::string held_;     // The next trace may begin in these.
  uint64_t offset_ = 0;  // Of those.
  uint64_t start_ = 0;   // Of the present trace.
  TextDecoder decoder_;
  bool cut_off_ = false;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_TRACE_DECODER_H_
