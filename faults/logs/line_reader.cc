#include "faults/logs/line_reader.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <cassert>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace faultline::faults {
namespace {

constexpr size_t kLongestMagic = 10;
constexpr size_t kChunkBytes = size_t{64} << 10;
constexpr size_t kOverlapBytes = 1024;  // Longer than any message that we read.

struct Compressor {
  absl::string_view magic;
  absl::string_view name;
  absl::string_view command;
};

constexpr auto kOtherCompressors = std::to_array<Compressor>({
    {"\x28\xb5\x2f\xfd", "zstd", "zstdcat"},
    {"\xfd\x37\x7a\x58\x5a", "xz", "xzcat"},
    {"BZh91AY&SY", "bzip2", "bzcat"},
    {"\x04\x22\x4d\x18", "lz4", "lz4cat"},
    {"PK\x03\x04", "zip", "unzip -p"},
});

}  // namespace

LineReader::LineReader(Sink sink) : sink_(std::move(sink)) {}

LineReader::~LineReader() {
  if (gzip_ != nullptr) inflateEnd(gzip_.get());
}

absl::Status LineReader::Feed(absl::string_view bytes) {
  if (start_) {
    absl::StrAppend(&*start_, bytes);
    return start_->size() >= kLongestMagic ? Start() : absl::OkStatus();
  }
  if (gzip_ != nullptr) return Inflate(bytes);
  Decode(bytes);
  return absl::OkStatus();
}

absl::Status LineReader::Start() {
  const std::string start = *std::exchange(start_, std::nullopt);
  for (const Compressor& other : kOtherCompressors) {
    if (!absl::StartsWith(start, other.magic)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("it is compressed with ", other.name,
                     ", and only gzip is read; pipe it through '",
                     other.command, "' and name '-' instead"));
  }
  if (absl::StartsWith(start, "\x1f\x8b\x08")) {
    gzip_ = std::make_unique<z_stream>();
    if (inflateInit2(gzip_.get(), MAX_WBITS + 16) != Z_OK) {
      return absl::ResourceExhaustedError("there is no memory for gzip");
    }
  }
  return Feed(start);
}

absl::Status LineReader::Finish() {
  absl::Status status = start_ ? Start() : absl::OkStatus();
  Decode({}, /*last=*/true);
  if (!partial_line_.empty()) sink_(std::exchange(partial_line_, {}), number_);
  if (inside_gzip_member_) {
    status.Update(absl::DataLossError("its gzip data is cut off"));
  }
  if (!decoder_.status().ok()) {
    status.Update(absl::DataLossError(decoder_.status().message()));
  }
  return status;
}

absl::Status LineReader::Inflate(absl::string_view bytes) {
  std::string out(kChunkBytes, '\0');
  gzip_->next_in = reinterpret_cast<const Bytef*>(bytes.data());
  gzip_->avail_in = static_cast<uInt>(bytes.size());
  while (gzip_->avail_in > 0 || gzip_->avail_out == 0) {
    if (!inside_gzip_member_ && gzip_->avail_in == 0) break;
    gzip_->next_out = reinterpret_cast<Bytef*>(out.data());
    gzip_->avail_out = kChunkBytes;
    const int result = inflate(gzip_.get(), Z_NO_FLUSH);
    Decode({out.data(), kChunkBytes - gzip_->avail_out});
    // Rotated logs are often joined, one gzip member after another.
    inside_gzip_member_ = result != Z_STREAM_END;
    if (result == Z_STREAM_END) {
      inflateReset(gzip_.get());
    } else if (result != Z_OK && result != Z_BUF_ERROR) {
      return absl::DataLossError("its gzip data is damaged");
    }
  }
  return absl::OkStatus();
}

void LineReader::Decode(absl::string_view bytes, bool last) {
  Split(decoder_.Decode(std::string(bytes), last));
}

void LineReader::Split(absl::string_view text) {
  while (!text.empty()) {
    if (std::exchange(after_return_, false) && text.front() == '\n') {
      text.remove_prefix(1);
      continue;
    }
    assert(partial_line_.size() < kLongestLine);
    const absl::string_view room =
        text.substr(0, kLongestLine - partial_line_.size());
    absl::string_view line = room.substr(0, room.find('\n'));
    line = line.substr(0, line.find('\r'));
    text.remove_prefix(line.size());
    if (line.size() == room.size()) {
      partial_line_.append(line.data(), line.size());
      if (partial_line_.size() < kLongestLine) continue;
      sink_(partial_line_, number_);
      partial_line_.erase(0, kLongestLine - kOverlapBytes);
      continue;
    }
    if (!partial_line_.empty()) {
      line = partial_line_.append(line.data(), line.size());
    }
    sink_(line, number_++);
    partial_line_.clear();
    after_return_ = text.front() == '\r';
    text.remove_prefix(1);
  }
}

}  // namespace faultline::faults
