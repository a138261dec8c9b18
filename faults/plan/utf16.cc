#include "faults/plan/utf16.h"

#include <cstddef>
#include <utility>

#include "absl/strings/match.h"

namespace faultline::faults {

void AppendUtf8(uint32_t code_point, std::string& out) {
  if (code_point < 0x80) {
    out.push_back(static_cast<char>(code_point));
    return;
  }
  const int tail = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  const uint32_t lead = 0xff80U >> tail;
  out.push_back(static_cast<char>(lead | code_point >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) {
    out.push_back(static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3f)));
  }
}

std::optional<Utf16Decoder> Utf16Decoder::Detect(absl::string_view start) {
  if (absl::StartsWith(start, "\xff\xfe")) return Utf16Decoder(false);
  if (absl::StartsWith(start, "\xfe\xff")) return Utf16Decoder(true);
  start = start.substr(0, 512);
  size_t little = 0;
  size_t big = 0;
  for (size_t i = 0; i + 1 < start.size(); i += 2) {
    if (start[i] != 0 && start[i + 1] == 0) ++little;
    if (start[i] == 0 && start[i + 1] != 0) ++big;
  }
  const size_t most = start.size() / 2 * 3 / 4;
  if (little > most) return Utf16Decoder(false);
  if (big > most) return Utf16Decoder(true);
  return std::nullopt;
}

void Utf16Decoder::Decode(absl::string_view bytes, std::string& out) {
  for (const char c : bytes) {
    const auto byte = static_cast<uint8_t>(c);
    if (!first_byte_) {
      first_byte_ = byte;
      continue;
    }
    const uint32_t unit =
        big_endian_ ? *first_byte_ << 8 | byte : byte << 8 | *first_byte_;
    first_byte_.reset();
    const uint32_t high = std::exchange(high_surrogate_, 0);
    if (unit < 0xd800 || unit > 0xdfff) {
      AppendUtf8(unit, out);
    } else if (unit < 0xdc00) {
      high_surrogate_ = unit;
    } else if (high != 0) {
      AppendUtf8(0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff)), out);
    }
  }
}

}  // namespace faultline::faults
