#include "faults/trace/flat_json.h"

#include <charconv>
#include <cstdint>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {
namespace {

char* PutUtf8(uint32_t code, char* out) {
  constexpr uint32_t kLead[] = {0, 0xc0, 0xe0, 0xf0};
  int more = 0;
  for (const uint32_t limit : {0x80, 0x800, 0x10000}) more += code >= limit;
  *out++ = static_cast<char>(kLead[more] | code >> (6 * more));
  while (more-- > 0) {
    *out++ = static_cast<char>(0x80 | (code >> (6 * more) & 0x3f));
  }
  return out;
}

// Each method returns false once it has set `expected_`.
class FlatJsonParser {
 public:
  explicit FlatJsonParser(absl::Span<char> text)
      : begin_(text.data()), at_(begin_), end_(begin_ + text.size()) {}

  bool Object(size_t max_fields, std::vector<TraceField>& fields) {
    if (!Take('{')) return Fail("'{'");
    while (!Take('}')) {
      if (!fields.empty() && !Take(',')) return Fail("',' or '}'");
      if (fields.size() == max_fields)
        return Fail("'}', since a line may have no more fields,");
      TraceField field;
      if (!Take('"')) return Fail("a field's name");
      if (!String(field.key)) return false;
      if (!Take(':')) return Fail("':'");
      if (!Value(field)) return false;
      fields.push_back(field);
    }
    SkipSpace();
    return at_ == end_ || Fail("the end of the line");
  }

  absl::Status Error() const {
    return absl::InvalidArgumentError(
        absl::StrCat("expected ", expected_, " at column ", at_ - begin_ + 1));
  }

 private:
  bool Value(TraceField& field) {
    if (Take('"')) return String(field.value.emplace<absl::string_view>());
    const auto [stop, error] =
        std::from_chars(at_, end_, field.value.emplace<int64_t>());
    if (error != std::errc() ||
        (stop != end_ && (*stop == '.' || *stop == 'e' || *stop == 'E'))) {
      return Fail("a string or a 64-bit integer");
    }
    at_ += stop - at_;
    return true;
  }

  // After the opening quote.
  bool String(absl::string_view& text) {
    char* const start = at_;
    char* out = at_;
    while (at_ != end_ && static_cast<uint8_t>(*at_) >= 0x20) {
      const char byte = *at_++;
      if (byte == '"') {
        text = absl::string_view(start, static_cast<size_t>(out - start));
        return true;
      }
      if (byte != '\\') {
        *out++ = byte;
      } else if (!Escape(out)) {
        return Fail("a JSON escape");
      }
    }
    return Fail("a closing quote");
  }

  bool Escape(char*& out) {
    constexpr absl::string_view kLetters = "\"\\/bfnrt";
    constexpr absl::string_view kMeanings = "\"\\/\b\f\n\r\t";
    if (at_ == end_) return false;
    if (const size_t i = kLetters.find(*at_); i != absl::string_view::npos) {
      ++at_;
      *out++ = kMeanings[i];
      return true;
    }
    uint32_t code = 0;
    if (!CodeUnit(code)) return false;
    if ((code & 0xfc00) == 0xdc00) return false;
    if ((code & 0xfc00) == 0xd800) {
      uint32_t low = 0;
      if (at_ == end_ || *at_++ != '\\' || !CodeUnit(low)) return false;
      if ((low & 0xfc00) != 0xdc00) return false;
      code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    out = PutUtf8(code, out);
    return true;
  }

  // "uXXXX".
  bool CodeUnit(uint32_t& unit) {
    if (end_ - at_ < 5 || *at_ != 'u') return false;
    if (std::from_chars(at_ + 1, at_ + 5, unit, 16).ptr != at_ + 5)
      return false;
    at_ += 5;
    return true;
  }

  void SkipSpace() {
    while (at_ != end_ && (*at_ == ' ' || *at_ == '\t' || *at_ == '\r')) ++at_;
  }

  bool Take(char wanted) {
    SkipSpace();
    if (at_ == end_ || *at_ != wanted) return false;
    ++at_;
    return true;
  }

  bool Fail(const char* expected) {
    expected_ = expected;
    return false;
  }

  char* const begin_;
  char* at_;
  char* const end_;
  const char* expected_ = "";
};

}  // namespace

absl::Status ParseFlatJson(absl::Span<char> text, size_t max_fields,
                           std::vector<TraceField>& fields) {
  fields.clear();
  FlatJsonParser parser(text);
  return parser.Object(max_fields, fields) ? absl::OkStatus() : parser.Error();
}

}  // namespace faultline::faults
