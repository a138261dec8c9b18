#include "faults/trace/trace.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <utility>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "faults/trace/flat_json.h"
#include "transport/verbs/recorder/trace_writer.h"

namespace faultline::faults {
namespace {

// A century, so that sums and differences of times cannot overflow.
constexpr int64_t kMaxTimeNs = int64_t{100} * 365 * 86400 * 1'000'000'000;

absl::Status TooLarge(absl::string_view source) {
  return absl::InvalidArgumentError(
      absl::StrCat(source, ": a trace may be at most ", kMaxTraceBytes >> 20,
                   " MiB; its beginning (head -c) is a trace too"));
}

absl::Status CheckEncoding(absl::string_view text) {
  if (absl::StartsWith(text, "\x1f\x8b")) {
    return absl::InvalidArgumentError(
        "this is compressed: pipe it through zcat, and name '-'");
  }
  if (absl::StartsWith(text, "\xff\xfe") ||
      absl::StartsWith(text, "\xfe\xff") ||
      absl::StartsWith(text, absl::string_view("{\0\"\0", 4))) {
    return absl::InvalidArgumentError(
        "this is UTF-16: convert it with iconv -f UTF-16 -t UTF-8");
  }
  return absl::OkStatus();
}

// A later version may put anything after the version itself.
absl::Status CheckHeader(const absl::Status& parsed, const TraceLine& line) {
  const int64_t version = line.Number("faultline_trace");
  if (version > kTraceVersion) {
    return absl::InvalidArgumentError(
        absl::StrCat("this trace has format version ", version,
                     ", and this Faultline reads up to version ", kTraceVersion,
                     ": use a newer release"));
  }
  if (version >= 1) return parsed;
  return absl::InvalidArgumentError(
      absl::StrCat("not a trace, which would begin with ",
                   absl::StripAsciiWhitespace(kTraceHeader),
                   "; for a log, use faultline from-log"));
}

absl::Status TakeCommonFields(TraceLine& line) {
  line.time_ns = line.Number("t", -1);
  line.host = line.Text("host");
  line.kind = line.Text("kind");
  if (line.kind.empty()) return absl::InvalidArgumentError("no \"kind\"");
  if (line.time_ns < 0 || line.time_ns > kMaxTimeNs) {
    return absl::InvalidArgumentError(
        "\"t\" must be the nanoseconds since the start of the run");
  }
  std::erase_if(line.fields, [](const TraceField& field) {
    return field.key == "t" || field.key == "host" || field.key == "kind";
  });
  return absl::OkStatus();
}

class TraceParser {
 public:
  explicit TraceParser(Trace& trace) : trace_(trace) {}

  absl::Status Add(absl::Span<char> text, int number, bool is_whole) {
    const absl::string_view view(text.data(), text.size());
    if (view.size() > kMaxTraceLineBytes && has_header_ && is_whole) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a line may be at most ", kMaxTraceLineBytes >> 20, " MiB"));
    }
    if (absl::StripAsciiWhitespace(view).empty()) return absl::OkStatus();
    line_.number = number;
    absl::Status status = ParseFlatJson(text, kMaxTraceFields, line_.fields);
    // A later header is where the traces of two hosts were joined.
    if (!has_header_ || (status.ok() && line_.Has("faultline_trace"))) {
      has_header_ = true;
      return CheckHeader(status, line_);
    }
    if (!status.ok() && !is_whole) {
      trace_.cut_off = true;
      return absl::OkStatus();
    }
    if (status.ok()) status = TakeCommonFields(line_);
    if (status.ok()) trace_.lines.push_back(line_);
    return status;
  }

  bool has_header() const { return has_header_; }

 private:
  Trace& trace_;
  TraceLine line_;
  bool has_header_ = false;
};

absl::StatusOr<std::string> ReadTraceFile(int fd, absl::string_view source) {
  struct stat info = {};
  if (fstat(fd, &info) == 0 && std::cmp_greater(info.st_size, kMaxTraceBytes)) {
    return TooLarge(source);
  }
  std::string text;
  char buffer[1 << 16];
  while (const ssize_t got = read(fd, buffer, sizeof(buffer))) {
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return absl::ErrnoToStatus(errno, source);
    if (text.size() + static_cast<size_t>(got) > kMaxTraceBytes) {
      return TooLarge(source);
    }
    text.append(buffer, static_cast<size_t>(got));
  }
  return text;
}

}  // namespace

const TraceField* TraceLine::Find(absl::string_view key) const {
  for (const TraceField& field : fields) {
    if (field.key == key) return &field;
  }
  return nullptr;
}

absl::string_view TraceLine::Text(absl::string_view key) const {
  const TraceField* field = Find(key);
  if (field == nullptr) return {};
  const auto* text = std::get_if<absl::string_view>(&field->value);
  return text == nullptr ? absl::string_view() : *text;
}

int64_t TraceLine::Number(absl::string_view key, int64_t otherwise) const {
  const TraceField* field = Find(key);
  if (field == nullptr) return otherwise;
  const auto* value = std::get_if<int64_t>(&field->value);
  return value == nullptr ? otherwise : *value;
}

std::optional<int> TraceLine::Named(absl::string_view key,
                                    const NameTable& names) const {
  const int64_t value = Number(key, -1);
  if (value >= 0 && value <= INT_MAX) return static_cast<int>(value);
  const absl::string_view name = Text(key);
  return name.empty() ? std::nullopt : names.Parse(name);
}

absl::StatusOr<Trace> ParseTrace(std::string text, absl::string_view source) {
  if (text.size() > kMaxTraceBytes) return TooLarge(source);
  Trace trace{.source = std::string(source),
              .storage = std::make_unique<std::string>(std::move(text))};
  std::string& bytes = *trace.storage;
  TraceParser parser(trace);
  absl::Status status = CheckEncoding(bytes);
  int number = 0;
  size_t start = absl::StartsWith(bytes, "\xef\xbb\xbf") ? 3 : 0;
  while (status.ok() && start < bytes.size()) {
    const size_t end = std::min(bytes.find('\n', start), bytes.size());
    status =
        parser.Add({&bytes[start], end - start}, ++number, end < bytes.size());
    start = end + 1;
  }
  if (status.ok() && !parser.has_header()) {
    status = absl::InvalidArgumentError("the trace is empty");
  }
  if (status.ok()) return trace;
  return absl::InvalidArgumentError(
      absl::StrCat(source, ":", std::max(number, 1), ": ", status.message()));
}

absl::StatusOr<Trace> LoadTrace(const std::string& path) {
  const std::string source = path == "-" ? "standard input" : path;
  const int fd = path == "-" ? dup(STDIN_FILENO)
                             : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return absl::ErrnoToStatus(errno, source);
  const absl::Cleanup close_file = [fd] { close(fd); };
  absl::StatusOr<std::string> text = ReadTraceFile(fd, source);
  if (!text.ok()) return text.status();
  return ParseTrace(*std::move(text), source);
}

}  // namespace faultline::faults
