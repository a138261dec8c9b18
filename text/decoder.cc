#include "text/decoder.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <cstddef>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace faultline {

struct TextDecoder::Encoding {
  absl::string_view mark;
  const char* name;
  size_t unit_bytes;
};

absl::StatusOr<std::string> DecodeText(std::string bytes) {
  TextDecoder decoder;
  std::string text = decoder.Decode(std::move(bytes), /*last=*/true);
  if (!decoder.status().ok()) return decoder.status();
  if (absl::Status status = CheckStartOfText(text); !status.ok()) return status;
  return text;
}

absl::Status CheckStartOfText(absl::string_view text) {
  if (!absl::StrContains(text.substr(0, 2), '\0')) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "there is a zero byte at its start, as in UTF-16 without a byte-order "
      "mark; save it as UTF-8");
}

std::string TextDecoder::Decode(std::string bytes, bool last) {
  pending_ = pending_.empty() ? std::move(bytes) : pending_ + bytes;
  if (encoding_ == nullptr) {
    if (pending_.size() < kLongestMark && !last) return "";
    TakeByteOrderMark();
  }
  return converter_ == nullptr ? std::exchange(pending_, {}) : Convert(last);
}

void TextDecoder::TakeByteOrderMark() {
  // UTF-32LE's mark begins with UTF-16LE's, and every text with the last.
  static constexpr Encoding kEncodings[] = {
      {{"\xff\xfe\0\0", 4}, "UTF-32LE", 4},
      {{"\0\0\xfe\xff", 4}, "UTF-32BE", 4},
      {"\xff\xfe", "UTF-16LE", 2},
      {"\xfe\xff", "UTF-16BE", 2},
      {"\xef\xbb\xbf", "UTF-8", 1},
      {"", "UTF-8", 1}};
  encoding_ = kEncodings;
  while (!absl::StartsWith(pending_, encoding_->mark)) ++encoding_;
  offset_ = encoding_->mark.size();
  pending_.erase(0, offset_);
  if (encoding_->unit_bytes == 1) return;
  const iconv_t converter = iconv_open("UTF-8", encoding_->name);
  if (converter != reinterpret_cast<iconv_t>(-1)) {
    converter_.reset(converter);
  } else {
    status_ = absl::InvalidArgumentError(absl::StrCat(
        "this system's iconv lacks ", encoding_->name, "; save it as UTF-8"));
  }
}

std::string TextDecoder::Convert(bool last) {
  std::string text(2 * pending_.size(), '\0');
  char* in = pending_.data();
  char* out = text.data();
  size_t in_left = pending_.size();
  size_t out_left = text.size();
  while (iconv(converter_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX) {
    assert(errno != E2BIG);
    if (errno == EINVAL && !last) break;  // The rest of it is still to come.
    status_.Update(absl::InvalidArgumentError(absl::StrCat(
        "its byte-order mark says ", encoding_->name, ", which byte ",
        offset_ + (in - pending_.data()) + 1, " is not")));
    const size_t skipped = std::min(encoding_->unit_bytes, in_left);
    in += skipped;
    in_left -= skipped;
  }
  offset_ += pending_.size() - in_left;
  pending_.erase(0, pending_.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace faultline
