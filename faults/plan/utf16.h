// Text that Windows tools saved as UTF-16.
#ifndef FAULTLINE_FAULTS_PLAN_UTF16_H_
#define FAULTLINE_FAULTS_PLAN_UTF16_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace faultline::faults {

void AppendUtf8(uint32_t code_point, std::string& out);

class Utf16Decoder {
 public:
  // A decoder if a text that begins with `start` is UTF-16: it has a byte-order
  // mark, or most of its characters are ASCII with a zero byte beside them.
  static std::optional<Utf16Decoder> Detect(absl::string_view start);

  // Appends UTF-8 to `out`. A character may be split between calls.
  void Decode(absl::string_view bytes, std::string& out);

 private:
  explicit Utf16Decoder(bool big_endian) : big_endian_(big_endian) {}

  bool big_endian_;
  std::optional<uint8_t> first_byte_;
  uint32_t high_surrogate_ = 0;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_UTF16_H_
