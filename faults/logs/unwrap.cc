#include "faults/logs/unwrap.h"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "re2/re2.h"

namespace faultline::faults {
namespace {

constexpr int kDeepestWrapping = 3;

// Besides ESC itself, there are the ways in which syslog and pagers spell it.
constinit LazyRE2 kColourCode = {
    R"((\x1b|#033|\^\[|\\x1b)\[[0-9;:?]*[A-Za-z]|\x1b\(B)", RE2::Latin1};
// A line without this is printable as it stands.
constinit LazyRE2 kUnprintable = {R"([^ -~]|[3\[b]\[)", RE2::Latin1};

std::string WithoutControlCodes(absl::string_view line) {
  std::string text(line);
  RE2::GlobalReplace(&text, *kColourCode, "");
  absl::StrReplaceAll({{"\xc2\xa0", " "}, {"\xe2\x80\x99", "'"}}, &text);
  std::replace_if(text.begin(), text.end(), absl::ascii_isspace, ' ');
  std::erase_if(text, [](char c) { return !absl::ascii_isprint(c); });
  return text;
}

// `text` starts just after the opening quote. Tolerates a missing end.
std::string TakeJsonString(absl::string_view& text) {
  std::string out;
  while (!text.empty() && text.front() != '"') {
    char c = text.front();
    text.remove_prefix(1);
    if (c == '\\' && !text.empty()) {
      c = text.front();
      text.remove_prefix(1);
      std::string character;
      if (c == 'u' && text.size() >= 4) {
        // Half of a surrogate pair fails, but would not be printable anyway.
        if (absl::CUnescape(absl::StrCat("\\u", text.substr(0, 4)),
                            &character)) {
          out += character;
        }
        text.remove_prefix(4);
        continue;
      }
      const size_t control = absl::string_view("nrtbf").find(c);
      if (control != absl::string_view::npos) c = "\n\r\t\b\f"[control];
    }
    out += c;
  }
  absl::ConsumePrefix(&text, "\"");
  return out;
}

// journald writes a message with control codes as an array of bytes.
std::string TakeJsonBytes(absl::string_view& text) {
  const absl::string_view list = text.substr(0, text.find(']'));
  text.remove_prefix(list.size());
  std::string out;
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    int byte = 0;
    if (absl::SimpleAtoi(item, &byte)) out += static_cast<char>(byte);
  }
  return out;
}

bool IsAmong(absl::string_view key,
             std::initializer_list<absl::string_view> keys) {
  return std::any_of(keys.begin(), keys.end(), [&](absl::string_view known) {
    return absl::EqualsIgnoreCase(key, known);
  });
}

// Collectors differ and cut long records short, so this looks for keys at any
// depth and does not insist on valid JSON.
struct JsonRecord {
  explicit JsonRecord(absl::string_view text) {
    for (size_t quote = text.find('"'); quote != absl::string_view::npos;
         quote = text.find('"')) {
      text.remove_prefix(quote + 1);
      const std::string key = TakeJsonString(text);
      text = absl::StripLeadingAsciiWhitespace(text);
      if (!absl::ConsumePrefix(&text, ":")) continue;
      text = absl::StripLeadingAsciiWhitespace(text);
      if (IsAmong(key, {"log", "message", "msg", "textPayload", "line", "body",
                        "text", "content", "_raw"})) {
        if (absl::ConsumePrefix(&text, "\"")) Add(TakeJsonString(text));
        if (absl::ConsumePrefix(&text, "[")) Add(TakeJsonBytes(text));
      } else if (absl::ConsumePrefix(&text, "\"")) {
        AddField(key, TakeJsonString(text));
      }
    }
  }

  void Add(absl::string_view message) {
    absl::StrAppend(&messages, messages.empty() ? "" : "\n", message);
  }

  void AddField(absl::string_view key, absl::string_view value) {
    if (IsAmong(key, {"host", "hostname", "_hostname", "node", "pod",
                      "pod_name", "container", "container_name", "_pid"})) {
      absl::StrAppend(&writer, value, " ");
    } else if (!messages.empty() && IsAmong(key, {"error", "err", "errno"})) {
      absl::StrAppend(&messages, ": ", value);
    }
  }

  std::string messages;
  std::string writer;
};

// The groups tell writers apart.
// clang-format off
constinit LazyRE2 kLauncherPrefixes[] = {
    {R"(\d+-\d+-\d+T[\w.:+-]+(?: +std(?:out|err) *[FP])?)"},  // containerd, --timestamps
    {R"(\[([\w.-]+,[\w.-]+)\]<std(?:out|err)>:)"},            // mpirun --tag-output
    {R"(\[(?:rank|default)([\w.-]+)\]:)"},                    // torchrun
    {R"(\[pod/([\w.-]+/[\w.-]+)\])"},                         // kubectl --prefix
    {R"(\([\w.:+-]+ +pid=([\w.-]+(?:, *ip=[\w.-]*)?)\))"},    // Ray
    {R"([A-Za-z]{3} *\d+ +\d+:\d+:\d+ +([\w.-]+ +[\w.-]+\[?[\w.-]*\]?):)"},  // syslog
    {R"(\[(\d+)\])"},                                         // mpiexec -l
    {R"(([\w.-]+) *\|)"},                                     // docker compose
    // srun --label and pdsh. A host's name has a number at its end, unlike
    // "Error:" and "file.c:"; and "node01:410:455" is NCCL's own.
    {R"(([\w.-]*\d): )"},
};
// clang-format on

// UCX's "[host:pid:thread]", perhaps after a time.
constinit LazyRE2 kWriterTag = {R"(^\[(?:.{0,300}?\] *\[)?([^\]]*))",
                                RE2::Latin1};

// Removes one prefix, and adds what identifies the writer to `stream`.
bool TakeLauncherPrefix(absl::string_view& text, std::string& stream) {
  for (const LazyRE2& prefix : kLauncherPrefixes) {
    re2::StringPiece groups[2];
    if (!prefix->Match({text.data(), text.size()}, 0, text.size(),
                       RE2::ANCHOR_START, groups, 2)) {
      continue;
    }
    // "mlx5_0: " names a device, not a host.
    if (absl::StartsWith(text, "mlx") && text[groups[1].size()] == ':') break;
    absl::StrAppend(&stream, std::string(groups[1]),
                    groups[1].empty() ? "" : " ");
    text = absl::StripLeadingAsciiWhitespace(text.substr(groups[0].size()));
    return true;
  }
  return false;
}

void UnwrapLine(absl::string_view line, std::string stream, int depth,
                MessageFilter wanted, MessageSink sink) {
  std::string printable;
  if (RE2::PartialMatch({line.data(), line.size()}, *kUnprintable)) {
    line = printable = WithoutControlCodes(line);
  }
  if (!wanted(line)) return;
  line = absl::StripAsciiWhitespace(line);
  int prefixes = 0;
  while (prefixes++ < kDeepestWrapping && TakeLauncherPrefix(line, stream)) {
  }
  if (depth < kDeepestWrapping && absl::StrContains(line, '"')) {
    const JsonRecord record(line);
    if (!record.messages.empty()) {
      for (const absl::string_view inner : absl::StrSplit(
               record.messages, absl::ByAnyChar("\r\n"), absl::SkipEmpty())) {
        UnwrapLine(inner, stream + record.writer, depth + 1, wanted, sink);
      }
      return;
    }
  }
  std::string tag;
  if (RE2::PartialMatch({line.data(), line.size()}, *kWriterTag, &tag) &&
      absl::StrContains(tag, ':') && !absl::StrContains(tag, ' ')) {
    stream += tag.substr(0, 64);
  }
  if (!line.empty()) sink(line, stream);
}

}  // namespace

void Unwrap(absl::string_view line, MessageFilter wanted, MessageSink sink) {
  UnwrapLine(line, "", 0, wanted, sink);
}

}  // namespace faultline::faults
