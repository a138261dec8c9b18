#include "faults/trace/trace.h"

#include <algorithm>
#include <cassert>
#include <charconv>
#include <system_error>
#include <utility>
#include <variant>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "faults/trace/trace_decoder.h"
#include "rapidjson/error/en.h"
#include "rapidjson/reader.h"
#include "text/input_file.h"
#include "transport/verbs/recorder/trace_writer.h"
#include "transport/verbs/verb_status.h"

namespace faultline::faults {
namespace {

// A century, so that sums and differences of times cannot overflow.
constexpr int64_t kMaxTimeNs = int64_t{100} * 365 * 86400 * 1'000'000'000;

// The fields of each kind of line, beside "host" and "process".
constexpr std::pair<absl::string_view, absl::string_view> kKnownFields[] = {
    {"run", "seed device reason dropped"},
    {"setting", "line"},
    {"call",
     "call op verb nth context pd qp mr mw ah cq send_cq recv_cq channel srq "
     "requests opcode bytes length access type cqe comp_vector mask to port "
     "ah_port path_mtu dest_qpn is_global dgid dlid sl hop_limit sq_sig_all "
     "max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data max_wr "
     "max_sge srq_limit unacked_cq_events unacked_async_events"},
    {"return",
     "call op verb errno posted made dev qpn state vendor_id active_mtu "
     "link_layer "
     "max_qp_wr max_sge max_cqe max_qp_rd_atom max_qp_init_rd_atom"},
    {"completion", "cq qp qpn status opcode bytes vendor_err"},
    {"event", "type context qp cq srq port"},
    {"cm_call", "function errno"},
    {"cm_event", "type status"},
    {"fault", "rule match verb object"},
    {"refusal", "verb errno reason object"},
    {"qp_state", "qp from to reason"},
    {"packet",
     "qp qpn dest_qpn to sgid dgid opcode psn bytes length syndrome msn mtu "
     "fate"},
    {"finding", "finding message object at"}};

// Gathers the members of one object from RapidJSON. Only strings and 64-bit
// integers mean anything to this release. A null is left out, and any other
// value reads as a string whose data() is null.
class FieldCollector
    : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, FieldCollector> {
 public:
  explicit FieldCollector(std::vector<TraceField>& fields) : fields_(fields) {}

  bool Key(const char* text, unsigned size, bool /*copy*/) {
    key_ = {text, size};
    return true;
  }
  bool String(const char* text, unsigned size, bool /*copy*/) {
    return Add(absl::string_view(text, size));
  }
  bool RawNumber(const char* text, unsigned size, bool /*copy*/) {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(text, text + size, number);
    // Tools that hold numbers as doubles write 9 back as 9.0.
    const absl::string_view rest(end, text + size - end);
    return error == std::errc() && (rest.empty() || rest == ".0") ? Add(number)
                                                                  : Default();
  }
  bool Null() { return depth_ > 0; }
  bool Default() { return Add(absl::string_view()); }
  bool StartObject() { return (depth_ == 0 || Default()) && Nest(1); }
  bool StartArray() { return Default() && Nest(1); }
  bool EndObject(unsigned /*count*/) { return Nest(-1); }
  bool EndArray(unsigned /*count*/) { return Nest(-1); }

 private:
  bool Add(decltype(TraceField::value) value) {
    if (depth_ == 1) fields_.push_back({key_, value});
    return depth_ > 0 && fields_.size() <= kMaxTraceFields;
  }
  bool Nest(int levels) {
    depth_ += levels;
    return true;
  }

  std::vector<TraceField>& fields_;
  absl::string_view key_;
  int depth_ = 0;
};

// Strings are unescaped in place, so `fields` point into `text`. After an
// error, `fields` holds the members before it.
absl::Status ParseFields(absl::Span<char> text,
                         std::vector<TraceField>& fields) {
  assert(*text.end() == '\0');
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag |
                              rapidjson::kParseIterativeFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  fields.clear();
  FieldCollector collector(fields);
  rapidjson::InsituStringStream stream(text.data());
  const rapidjson::ParseResult result =
      rapidjson::Reader().Parse<kFlags>(stream, collector);
  if (result.Code() == rapidjson::kParseErrorTermination) {
    return absl::InvalidArgumentError(
        absl::StrCat("a line must be one JSON object, of at most ",
                     kMaxTraceFields, " fields"));
  }
  if (!result.IsError() && stream.Tell() == text.size())
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "not JSON at column ",
      (result.IsError() ? result.Offset() : stream.Tell()) + 1, ": ",
      result.IsError() ? rapidjson::GetParseError_En(result.Code())
                       : "a zero byte"));
}

using Fields = std::vector<TraceField>;

template <typename Value>
Value ValueOf(const Fields& fields, absl::string_view key, Value otherwise) {
  const auto field = std::ranges::find(fields, key, &TraceField::key);
  const Value* value =
      field == fields.end() ? nullptr : std::get_if<Value>(&field->value);
  return value == nullptr ? otherwise : *value;
}

// A later version may put anything after the version itself.
absl::Status CheckHeader(const absl::Status& parsed, const Fields& fields) {
  const auto version = ValueOf<int64_t>(fields, "faultline_trace", 0);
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

bool IsKnownField(absl::string_view kind, absl::string_view key) {
  for (const auto& [known_kind, keys] : kKnownFields) {
    if (known_kind != kind) continue;
    for (const absl::string_view known : absl::StrSplit(keys, ' ')) {
      if (known == key) return true;
    }
    return key == "host" || key == "process";
  }
  return false;
}

absl::Status CheckTypes(const Fields& fields) {
  for (const TraceField& field : fields) {
    const auto* text = std::get_if<absl::string_view>(&field.value);
    if (text != nullptr && text->data() == nullptr &&
        IsKnownField(ValueOf<absl::string_view>(fields, "kind", ""),
                     field.key)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "\"", field.key, "\" is neither a 64-bit integer nor a string"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSize(uint64_t bytes) {
  if (bytes <= kMaxTraceBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a trace may be at most ", kMaxTraceBytes >> 20,
                   " MiB; its beginning (head -c) is a trace too"));
}

// It holds no more of the text than one line.
class TraceParser {
 public:
  explicit TraceParser(absl::string_view source)
      : trace_{.source = std::string(source)} {}

  // `size` is the whole trace's, if that is known. False after an error.
  bool Feed(absl::string_view bytes, uint64_t size, bool last = false) {
    bytes_ += bytes.size();
    const absl::Status fits = CheckSize(std::max(size, bytes_));
    const absl::StatusOr<std::string> text =
        fits.ok() ? decoder_.Decode(bytes, last) : fits;
    status_ = text.ok() ? AtLine(Split(*text))
                        : Annotate(text.status(), trace_.source);
    return status_.ok();
  }

  absl::StatusOr<Trace> Finish() && {
    if (!status_.ok() || !Feed("", 0, /*last=*/true)) return status_;
    absl::Status status = EndLine(/*is_whole=*/false);
    if (status.ok() && !has_header())
      status = absl::InvalidArgumentError("the trace is empty");
    if (!status.ok()) return AtLine(status);
    trace_.cut_off |= decoder_.cut_off();
    return std::move(trace_);
  }

 private:
  bool has_header() const { return trace_.parts > 0; }
  // Some editors end a line with a carriage return alone.
  int line_number() const { return 1 + (newlines_ > 0 ? newlines_ : returns_); }

  absl::Status AtLine(const absl::Status& status) const {
    if (status.ok()) return status;
    return Annotate(status, absl::StrCat(trace_.source, ":", line_number()));
  }

  absl::Status Split(absl::string_view text) {
    while (true) {
      const absl::string_view most = text.substr(0, text.find('\n'));
      const size_t length = std::min(most.find('\r'), most.size());
      line_.append(text.data(), length);
      if (length == text.size()) return absl::OkStatus();
      if (absl::Status status = EndLine(/*is_whole=*/true); !status.ok())
        return status;
      ++(text[length] == '\n' ? newlines_ : returns_);
      text.remove_prefix(length + 1);
    }
  }

  absl::Status EndLine(bool is_whole) {
    absl::Status status = ParseLine(is_whole);
    line_.clear();
    return status;
  }

  absl::Status ParseLine(bool is_whole) {
    const absl::string_view view = line_;
    if (view.size() > kMaxTraceLineBytes && has_header() && is_whole) {
      return absl::InvalidArgumentError(absl::StrCat(
          "a line may be at most ", kMaxTraceLineBytes >> 20, " MiB"));
    }
    if (absl::StripAsciiWhitespace(view).empty()) return absl::OkStatus();
    const bool holds_header = absl::StrContains(view.substr(1), kHeaderStart);
    absl::Status status = ParseFields(absl::MakeSpan(line_), fields_);
    // A later header is where the traces of two hosts were joined.
    if (!has_header() ||
        (status.ok() && std::ranges::count(fields_, "faultline_trace",
                                           &TraceField::key) > 0)) {
      ++trace_.parts;
      return CheckHeader(status, fields_);
    }
    if (!status.ok() && holds_header) {
      return absl::InvalidArgumentError(
          "another trace begins inside this line, so the one before it is cut "
          "off: drop that one's last line before joining them");
    }
    if (!status.ok() && !is_whole) {
      trace_.cut_off = true;
      return absl::OkStatus();
    }
    if (status.ok()) status = CheckTypes(fields_);
    return status.ok() ? Keep() : status;
  }

  absl::Status Keep() {
    TraceEvent event = {
        .time_ns = ValueOf<int64_t>(fields_, "t", -1),
        .host = ValueOf<absl::string_view>(fields_, "host", ""),
        .kind = ValueOf<absl::string_view>(fields_, "kind", "")};
    if (event.kind.empty()) return absl::InvalidArgumentError("no \"kind\"");
    if (event.time_ns < 0 || event.time_ns > kMaxTimeNs) {
      return absl::InvalidArgumentError(
          "\"t\" must be the nanoseconds since the start of the run");
    }
    std::erase_if(fields_, [](const TraceField& field) {
      return field.key == "t" || field.key == "host" || field.key == "kind";
    });
    event.fields = fields_;
    trace_.lines.push_back(trace_.store->Add(event, line_number()));
    return absl::OkStatus();
  }

  Trace trace_;
  TraceDecoder decoder_;
  absl::Status status_;
  uint64_t bytes_ = 0;
  int newlines_ = 0;
  int returns_ = 0;
  std::string line_;
  Fields fields_;  // These point into that.
};

}  // namespace

absl::StatusOr<Trace> ParseTrace(absl::string_view bytes,
                                 absl::string_view source) {
  constexpr size_t kPieceBytes = 64 << 10;
  TraceParser parser(source);
  for (size_t at = 0; at < bytes.size() &&
                      parser.Feed(bytes.substr(at, kPieceBytes), bytes.size());
       at += kPieceBytes) {
  }
  return std::move(parser).Finish();
}

absl::StatusOr<Trace> LoadTrace(const std::string& path) {
  const std::string source = path == "-" ? "standard input" : path;
  TraceParser parser(source);
  const absl::Status status =
      ReadInputInPieces(path, [&](absl::string_view piece, uint64_t size) {
        return parser.Feed(piece, size);
      });
  if (!status.ok()) return Annotate(status, source);
  return std::move(parser).Finish();
}

}  // namespace faultline::faults
