// Streams the lines of a file in bounded memory, through gzip.
#ifndef FAULTLINE_FAULTS_LOGS_LINE_READER_H_
#define FAULTLINE_FAULTS_LOGS_LINE_READER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "text/decoder.h"

struct z_stream_s;

namespace faultline::faults {

class LineReader {
 public:
  // A longer line comes in overlapping pieces, which have the same number.
  static constexpr size_t kLongestLine = size_t{64} << 10;

  // Gets each line without its LF, CRLF or CR, and its number from 1.
  using Sink = std::function<void(absl::string_view line, uint64_t number)>;

  explicit LineReader(Sink sink);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  // Both fail with kDataLoss if gzip data or the encoding is damaged, having
  // passed on all that can be read; and with kInvalidArgument for other
  // compressors.
  absl::Status Feed(absl::string_view bytes);
  absl::Status Finish();

 private:
  absl::Status Start();
  absl::Status Inflate(absl::string_view bytes);
  void Decode(absl::string_view bytes, bool last = false);
  void Split(absl::string_view text);

  Sink sink_;
  // The first bytes, until there are enough to name a compressor.
  std::optional<std::string> start_ = std::string();
  std::unique_ptr<z_stream_s> gzip_;
  bool inside_gzip_member_ = false;
  TextDecoder decoder_;
  std::string partial_line_;
  bool after_return_ = false;
  uint64_t number_ = 1;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_LINE_READER_H_
