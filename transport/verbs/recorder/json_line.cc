#include "transport/verbs/recorder/json_line.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <variant>

namespace faultline::internal {
namespace {

using Output = absl::FunctionRef<void(absl::string_view)>;

// The length of the well-formed multi-byte character that starts `text`, or 0.
size_t MultiByteLength(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<uint8_t>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3fU);
  }
  constexpr uint32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < kSmallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

void FormatEscape(uint8_t byte, Output out) {
  constexpr char kHex[] = "0123456789abcdef";
  if (byte == '"') {
    out("\\\"");
  } else if (byte == '\\') {
    out("\\\\");
  } else if (byte == '\n') {
    out("\\n");
  } else if (byte >= 0x80) {
    out("\\ufffd");
  } else {
    const char digits[] = {kHex[byte >> 4], kHex[byte & 0xf]};
    out("\\u00");
    out({digits, sizeof(digits)});
  }
}

void FormatString(absl::string_view text, Output out) {
  out("\"");
  const char* const bytes = text.data();
  const size_t size = text.size();
  size_t written = 0;
  for (size_t i = 0; i < size;) {
    const auto byte = static_cast<uint8_t>(bytes[i]);
    size_t plain = byte >= 0x20 && byte != '"' && byte != '\\' ? 1 : 0;
    if (byte >= 0x80) plain = MultiByteLength(text.substr(i));
    if (plain > 0) {
      i += plain;
      continue;
    }
    out({bytes + written, i - written});
    FormatEscape(byte, out);
    written = ++i;
  }
  out({bytes + written, size - written});
  out("\"");
}

void FormatNumber(int64_t number, Output out) {
  char digits[24];
  const char* end = std::to_chars(digits, std::end(digits), number).ptr;
  out({digits, static_cast<size_t>(end - digits)});
}

}  // namespace

void FormatJsonLine(const TraceEvent& event, Output out) {
  out("{\"t\":");
  FormatNumber(event.time_ns, out);
  out(",\"host\":");
  FormatString(event.host, out);
  out(",\"kind\":");
  FormatString(event.kind, out);
  for (const TraceField& field : event.fields) {
    out(",");
    FormatString(field.key, out);
    out(":");
    if (const auto* number = std::get_if<int64_t>(&field.value)) {
      FormatNumber(*number, out);
    } else {
      FormatString(std::get<absl::string_view>(field.value), out);
    }
  }
  out("}\n");
}

int CreateTraceFile(const char* path) {
  return open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
}

int WriteFully(int fd, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
  return 0;
}

}  // namespace faultline::internal
