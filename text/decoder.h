// Turns the bytes of a plan, profile, log or trace into UTF-8. A byte-order
// mark names the encoding, and is dropped. Bytes that have none are taken for
// UTF-8, and stay as they are.
#ifndef FAULTLINE_TEXT_DECODER_H_
#define FAULTLINE_TEXT_DECODER_H_

#include <iconv.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace faultline {

inline constexpr size_t kLongestMark = 4;

// For a whole file. An error is kInvalidArgument, and names the cause.
absl::StatusOr<std::string> DecodeText(std::string bytes);

// Refuses text that was in another encoding, with no mark to say so.
absl::Status CheckStartOfText(absl::string_view text);

// For a stream. It skips what is not valid, and goes on.
class TextDecoder {
 public:
  // The text of the next bytes. A character may be split between calls.
  std::string Decode(std::string bytes, bool last);

  // Names the first place that was skipped, if any.
  const absl::Status& status() const { return status_; }

  // Whether it holds bytes that it cannot decode without more.
  bool has_pending() const { return !pending_.empty(); }

 private:
  struct Encoding;

  void TakeByteOrderMark();
  std::string Convert(bool last);

  const Encoding* encoding_ = nullptr;  // Null until the start has been seen.
  // Null for UTF-8.
  std::unique_ptr<void, int (*)(iconv_t)> converter_ = {nullptr, iconv_close};
  std::string pending_;
  uint64_t offset_ = 0;  // Of `pending_`, in the stream.
  absl::Status status_;
};

}  // namespace faultline

#endif  // FAULTLINE_TEXT_DECODER_H_
