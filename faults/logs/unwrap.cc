#include "faults/logs/unwrap.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "faults/logs/pattern.h"

namespace faultline::faults {
namespace {

constexpr int kDeepestWrapping = 3;

// The length of the colour code that starts `text`, or 0. Besides ESC itself,
// there are the ways in which syslog and pagers spell it.
size_t ColourCodeLength(absl::string_view text) {
  for (const absl::string_view start : {"\x1b[", "#033[", "^[[", "\\x1b["}) {
    if (!absl::StartsWith(text, start)) continue;
    const size_t end = text.find_first_not_of("0123456789;:?", start.size());
    if (end < text.size() && absl::ascii_isalpha(text[end])) return end + 1;
  }
  return absl::StartsWith(text, "\x1b(B") ? 3 : 0;
}

bool IsPlain(absl::string_view text) {
  // Plain pointers, so that it is fast without optimisation too.
  const char* const end = text.data() + text.size();
  char previous = 0;
  for (const char* c = text.data(); c != end; previous = *c++) {
    if (static_cast<uint8_t>(*c - ' ') > '~' - ' ') return false;
    if (*c == '[' && (previous == '3' || previous == '[' || previous == 'b')) {
      return false;
    }
  }
  return true;
}

std::string Printable(absl::string_view text) {
  std::string out;
  while (!text.empty()) {
    // Most of a line is a run of characters that need no second look.
    const char* run = text.data();
    for (const char* end = run + text.size(); run != end && *run >= ' ' &&
                                              *run <= '~' && *run != '#' &&
                                              *run != '^' && *run != '\\';) {
      ++run;
    }
    out.append(text.data(), run - text.data());
    text.remove_prefix(run - text.data());
    if (text.empty()) break;

    const char c = text.front();
    size_t length = 1;
    if (const size_t colour = ColourCodeLength(text)) {
      length = colour;
    } else if (absl::ascii_isspace(c) || absl::StartsWith(text, "\xc2\xa0")) {
      out += ' ';
    } else if (absl::StartsWith(text, "\xe2\x80\x99")) {
      out += '\'';
    } else if (absl::ascii_isprint(c)) {
      out += c;
    }
    text.remove_prefix(length);
  }
  return out;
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
      if (!ConsumePattern(" : ", text)) continue;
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

// {id} tells writers apart; {n} and {word} do not.
constexpr auto kLauncherPrefixes = std::to_array<absl::string_view>({
    "{n}-{n}-{n}T{word} (stdout|stderr) (F|P)",         // containerd, CRI-O
    "{n}-{n}-{n}T{word}",                               // --timestamps
    "[{id},{id}]<(stdout|stderr)>:",                    // mpirun --tag-output
    "[(rank|default){id}]:",                            // torchrun
    "[pod/{id}/{id}]",                                  // kubectl --prefix
    "\\({word} pid={id}(, ip=|){id?}\\)",               // Ray
    "{month} {n} {n}:{n}:{n} {id} {id}([|){id?}(]|):",  // syslog
    "[{rank}]",                                         // mpiexec -l
    "{rank}:",                                          // srun --label
    "{id} \\|",                                         // docker compose
    "{node}:",                                          // pdsh
});

// Removes one prefix, and adds what identifies the writer to `stream`.
bool TakeLauncherPrefix(absl::string_view& text, std::string& stream) {
  std::string ids;
  const auto field = [&](absl::string_view name, absl::string_view& rest) {
    const auto fits = [&](char c) {
      if (name == "n" || name == "rank") return absl::ascii_isdigit(c);
      if (name == "month") return absl::ascii_isalpha(c);
      return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.' ||
             (name == "word" && (c == ':' || c == '+'));
    };
    const absl::string_view value = rest.substr(
        0, std::find_if_not(rest.begin(), rest.end(), fits) - rest.begin());
    rest.remove_prefix(value.size());
    if (name != "n" && name != "word" && name != "month") {
      absl::StrAppend(&ids, value, " ");
    }
    // A host's name has a number at its end, unlike "Error:" and "file.c:".
    if (name == "node") {
      return !value.empty() && absl::ascii_isdigit(value.back()) &&
             !absl::StartsWith(value, "mlx");
    }
    return name == "month" ? value.size() == 3
                           : name == "id?" || !value.empty();
  };
  for (const absl::string_view prefix : kLauncherPrefixes) {
    ids.clear();
    absl::string_view rest = text;
    if (!ConsumePattern(prefix, rest, field)) continue;
    // "node01:410:455" is NCCL's own.
    const bool bare = prefix == "{rank}:" || prefix == "{node}:";
    if (bare && !absl::StartsWith(rest, " ")) continue;
    text = absl::StripLeadingAsciiWhitespace(rest);
    stream += ids;
    return true;
  }
  return false;
}

void UnwrapLine(absl::string_view line, std::string stream, int depth,
                MessageFilter wanted, MessageSink sink) {
  std::string printable;
  if (!IsPlain(line)) line = printable = Printable(line);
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
  // UCX's "[host:pid:thread]", perhaps after a time.
  absl::string_view tag = line;
  if (ConsumePattern("[*] [", tag) || ConsumePattern("[", tag = line)) {
    tag = tag.substr(0, tag.find(']'));
    if (absl::StrContains(tag, ':') && !absl::StrContains(tag, ' ')) {
      absl::StrAppend(&stream, tag.substr(0, 64));
    }
  }
  if (!line.empty()) sink(line, stream);
}

}  // namespace

void Unwrap(absl::string_view line, MessageFilter wanted, MessageSink sink) {
  UnwrapLine(line, "", 0, wanted, sink);
}

}  // namespace faultline::faults
