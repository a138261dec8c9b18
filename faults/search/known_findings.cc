#include "faults/search/known_findings.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "faults/plan/format.h"
#include "faults/plan/vocabulary.h"
#include "faults/plan/words.h"
#include "faults/search/catalog.h"
#include "faults/search/signature.h"
#include "faults/search/stable_hash.h"
#include "stacks/source.h"
#include "stacks/stack_table.h"
#include "text/decoder.h"
#include "text/input_file.h"
#include "text/output_file.h"

namespace faultline::faults {
namespace {

constexpr size_t kLargestKnownFile = size_t{16} << 20;

constexpr absl::string_view kKnownFileStart =
    "# Findings that `faultline sweep --known` and fault matrices accept.\n"
    "# Say in a comment why each is here, and delete it once it is mended.\n";

std::vector<std::string> WordsIn(absl::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty());
}

// On one line, and with nothing that would start a comment.
std::string Plain(std::string text) {
  for (char& c : text) {
    if (c == '#' || !absl::ascii_isprint(c)) c = ' ';
  }
  return absl::StrJoin(WordsIn(text), " ");
}

// What the frame's line says, and how many before it in its function say the
// same. Nothing if the source is not there.
std::optional<std::string> SourceOf(const stacks::Frame& frame) {
  const std::vector<std::string>& lines = stacks::SourceLines(frame.file);
  if (frame.line < 1 || frame.line > std::ssize(lines)) return std::nullopt;
  const auto code = [&](int line) {
    const absl::string_view text = lines[line - 1];
    return absl::StrJoin(WordsIn(text.substr(0, text.find("//"))), "");
  };
  int alike = 0;
  for (int line = std::max(frame.function_line, 1); line < frame.line; ++line) {
    alike += code(line) == code(frame.line);
  }
  return absl::StrCat(code(frame.line), "\n", alike, "\n");
}

std::string KindInWords(const sim::Finding& finding) {
  std::vector<std::string> words = {
      std::string(sim::FindingKindName(finding.kind))};
  if (finding.check == "signal") {
    const char* const name = sigabbrev_np(finding.code);
    words.push_back(name != nullptr ? absl::StrCat("SIG", name)
                                    : absl::StrCat(finding.code));
  } else if (finding.kind != sim::FindingKind::kHang) {
    if (finding.check != words[0]) words.push_back(finding.check);
    if (finding.code != 0) words.push_back(absl::StrCat(finding.code));
  }
  words.push_back(finding.object_kind);
  words.push_back(finding.operation);
  return absl::StrJoin(words, " ");
}

// For a finding that no stack tells apart. A GoogleTest check has a line.
std::string DescribeWithoutStacks(const sim::Finding& finding,
                                  std::vector<stacks::Frame>& places) {
  const size_t colon = finding.location.rfind(':');
  stacks::Frame place = {.file = finding.location.substr(0, colon)};
  absl::string_view words =
      finding.check.empty() ? finding.message : finding.label;
  std::string second_line;
  if (colon != std::string::npos &&
      absl::SimpleAtoi(finding.location.substr(colon + 1), &place.line)) {
    places.push_back(place);
    words = absl::StripPrefix(finding.message, finding.location + ":");
    second_line = WordsThatStay(words.substr(words.find('\n') + 1), "");
  }
  return absl::StrCat(place.file.empty() ? "" : " in ",
                      std::string(stacks::BaseName(place.file)),
                      WordsThatStay(words, finding.host), second_line);
}

std::string CommentOn(const sim::Finding& finding, const Plan& plan) {
  std::string comment = absl::StrCat(
      "# ", Plain(finding.message.substr(0, finding.message.find('\n'))), "\n");
  if (const std::optional<stacks::Frame> place = PlaceOf(finding)) {
    absl::StrAppend(&comment, "#   in ", Plain(place->ToString()), "\n");
  }
  for (const Rule& rule : plan.rules) {
    absl::StrAppend(&comment, "#   under ", Plain(FormatRule(rule)), "\n");
  }
  return comment;
}

std::vector<std::string> TriggersOf(const sim::Finding& leak,
                                    const Plan& plan) {
  std::vector<std::string> triggers;
  for (const sim::FindingStack& stack : leak.stacks) {
    if (stack.use != sim::FindingStack::Use::kFault) continue;
    const std::optional<stacks::Frame> place = PlaceOf({.stacks = {stack}});
    if (!place) continue;
    std::string trigger = absl::StrReplaceAll(
        Plain(place->function.empty() ? place->Place() : place->function),
        {{" ", ""}, {",", ""}});
    if (const std::optional<std::string> line = SourceOf(*place)) {
      absl::StrAppendFormat(&trigger, "@%04x", StableHash(*line) >> 48);
    }
    triggers.push_back(std::move(trigger));
  }
  const auto is_no_calls = [](const Rule& rule) {
    return KindOf(rule).has_value() && !rule.where.is_call();
  };
  if (triggers.empty() || std::ranges::any_of(plan.rules, is_no_calls)) {
    triggers.emplace_back("other");
  }
  return triggers;
}

// If either lacks its hash, the function decides.
bool IsSameTrigger(absl::string_view a, absl::string_view b) {
  return a == b || a == b.substr(0, b.find('@')) ||
         b == a.substr(0, a.find('@'));
}

absl::StatusOr<StableSignature> ParseEntry(std::vector<std::string> words) {
  const auto kinds = KindsOf(Noun::kFinding);
  if (std::ranges::count(kinds, words[0]) == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(UnknownWord("kind of finding", words[0], kinds),
                     "; a comment starts with '#'"));
  }
  StableSignature signature;
  if (absl::string_view list = words.back();
      absl::ConsumePrefix(&list, "after=")) {
    signature.after = absl::StrSplit(list, ',');
    words.pop_back();
  }
  for (const auto& [key, value] : {std::pair("lines=", &signature.lines),
                                   std::pair("source=", &signature.source)}) {
    if (!absl::StartsWith(words.back(), key)) continue;
    *value = words.back().substr(std::strlen(key));
    words.pop_back();
  }
  signature.text = absl::StrJoin(words, " ");
  return signature;
}

}  // namespace

StableSignature StableSignature::Of(const sim::Finding& finding,
                                    const Plan& plan) {
  std::vector<stacks::Frame> places;
  std::vector<std::string> chains;
  std::vector<std::string> lines;
  for (const KeyStack& stack : KeyStacksOf(finding)) {
    std::vector<std::string> names;
    for (const stacks::Frame& frame : stack.frames) {
      names.push_back(frame.function.empty() ? frame.Place() : frame.function);
      if (!stack.by_line || frame.line == 0) continue;
      places.push_back(frame);
      lines.push_back(absl::StrFormat("%+d", frame.line - frame.function_line));
    }
    chains.push_back(absl::StrJoin(names, " < "));
  }
  StableSignature signature = {
      .text =
          Plain(KindInWords(finding) +
                (chains.empty() ? DescribeWithoutStacks(finding, places)
                                : " in " + absl::StrJoin(chains, ", and "))),
      .lines = absl::StrJoin(lines, ",")};
  if (finding.kind == sim::FindingKind::kLeak && !finding.faults.empty()) {
    signature.after = TriggersOf(finding, plan);
  }
  std::string source;
  for (const stacks::Frame& place : places) {
    const std::optional<std::string> line = SourceOf(place);
    if (!line) return signature;
    source += *line;
  }
  if (!source.empty()) {
    signature.source = absl::StrFormat("%08x", StableHash(source) >> 32);
  }
  return signature;
}

bool StableSignature::IsAtPlaceOf(const StableSignature& other) const {
  if (text != other.text) return false;
  if (!source.empty() && !other.source.empty()) return source == other.source;
  return lines.empty() || other.lines.empty() || lines == other.lines;
}

bool StableSignature::Covers(const StableSignature& found) const {
  return IsAtPlaceOf(found) &&
         (after.empty() ||
          std::ranges::find_first_of(after, found.after, IsSameTrigger) !=
              after.end());
}

std::string StableSignature::ToString() const {
  return absl::StrCat(
      text, source.empty() ? "" : " source=", source,
      lines.empty() ? "" : " lines=", lines,
      after.empty() ? "" : " after=", absl::StrJoin(after, ","));
}

absl::StatusOr<KnownFindings> KnownFindings::Load(const std::string& path,
                                                  bool learns) {
  KnownFindings known;
  known.path_ = path;
  known.learns_ = learns;
  if (learns && access(path.c_str(), F_OK) != 0) return known;
  absl::StatusOr<std::string> text = ReadInput(path, kLargestKnownFile);
  if (text.ok() && text->size() > kLargestKnownFile) {
    text = absl::InvalidArgumentError("it is larger than 16 MiB");
  }
  if (text.ok()) text = DecodeText(*std::move(text));
  if (!text.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": ", text.status().message()));
  }
  known.text_ = *std::move(text);
  const char line_end = absl::StrContains(known.text_, '\n') ? '\n' : '\r';
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(known.text_, line_end)) {
    ++number;
    std::vector<std::string> words = WordsIn(line.substr(0, line.find('#')));
    if (words.empty()) continue;
    absl::StatusOr<StableSignature> signature = ParseEntry(std::move(words));
    if (!signature.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ":", number, ": ", signature.status().message()));
    }
    known.entries_.push_back({*std::move(signature), number});
  }
  return known;
}

std::optional<size_t> KnownFindings::Find(const sim::Finding& finding,
                                          const Plan& plan) const {
  const StableSignature signature = StableSignature::Of(finding, plan);
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].signature.Covers(signature)) return i;
  }
  return std::nullopt;
}

std::optional<size_t> KnownFindings::Accept(const sim::Finding& finding,
                                            const Plan& plan) {
  const std::optional<size_t> found = Find(finding, plan);
  if (found || !learns_) return found;
  StableSignature signature = StableSignature::Of(finding, plan);
  signature.after.resize(std::min<size_t>(signature.after.size(), 1));
  for (size_t i = 0; i < entries_.size() && !signature.after.empty(); ++i) {
    StableSignature& learnt = entries_[i].signature;
    if (entries_[i].line == 0 && learnt.IsAtPlaceOf(signature)) {
      learnt.after.push_back(signature.after[0]);
      return i;
    }
  }
  entries_.push_back(
      {.signature = std::move(signature), .comment = CommentOn(finding, plan)});
  return entries_.size() - 1;
}

absl::Status KnownFindings::Save() const {
  std::string text = text_.empty() ? std::string(kKnownFileStart) : text_;
  if (text.back() != '\n') text += '\n';
  for (const Entry& entry : entries_) {
    if (entry.line != 0) continue;
    absl::StrAppend(&text, "\n", entry.comment, entry.signature.ToString(),
                    "\n");
  }
  return text == text_ ? absl::OkStatus() : WriteOutput(path_, text);
}

}  // namespace faultline::faults
