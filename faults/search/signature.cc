#include "faults/search/signature.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "stacks/call_stack.h"

namespace faultline::faults {
namespace {

// A helper that aborts or makes objects is told apart by its callers. Frames
// further out would split a bug by the ways that lead to it.
constexpr size_t kKeyFrames = 3;

// How many of the innermost frames count. A library may take more than that to
// word a fatal error, so those go on to the first caller that is none of them.
size_t KeyFramesOf(const std::vector<stacks::Frame>& frames) {
  const auto caller = std::ranges::find_if_not(frames, [](const auto& frame) {
    const std::string name = absl::AsciiStrToLower(frame.function);
    return std::ranges::any_of(
        std::array{"abort", "assert", "check", "fail", "fatal", "log", "panic"},
        [&](const char* word) { return absl::StrContains(name, word); });
  });
  return std::max<size_t>(kKeyFrames, caller - frames.begin() + 1);
}

// Text that is not ours has no fields. If it starts as "store.cc:12: ", that
// place stands for it.
std::string KeyOfText(absl::string_view text, absl::string_view host) {
  const absl::string_view line = text.substr(0, text.find('\n'));
  const absl::string_view place = line.substr(0, line.find(": "));
  const size_t colon = place.rfind(':');
  if (colon != place.npos && colon + 1 < place.size() &&
      absl::ascii_isdigit(place[colon + 1]) && place.find(' ') == place.npos) {
    return std::string(place);
  }
  return WordsThatStay(text, host);
}

std::string KeyOfStack(const KeyStack& stack) {
  return absl::StrJoin(stack.frames, "<", [&](std::string* key, auto& frame) {
    absl::StrAppend(
        key, frame.function,
        stack.by_line || frame.function.empty() ? frame.Place() : "");
  });
}

// These happen long after their cause, and at no place of their own.
bool IsKnownByItsFault(const sim::Finding& finding) {
  return finding.kind == sim::FindingKind::kInvariant &&
         (finding.check == "exit" || finding.check == "health-check");
}

// One forgotten object keeps alive all that it holds, so where there are no
// stacks, only the outermost tells one leak from another.
absl::string_view OutermostLeak(absl::Span<const sim::Finding> findings) {
  for (const char* kind :
       {"cm_id", "qp", "ah", "mw", "srq", "mr", "cq", "channel", "pd"}) {
    for (const sim::Finding& finding : findings) {
      if (finding.kind == sim::FindingKind::kLeak &&
          finding.object_kind == kind) {
        return kind;
      }
    }
  }
  return findings.front().object_kind;
}

// The other tasks mostly wait because the first one does.
std::string WaitsOfFirstTask(const sim::Finding& hang) {
  std::set<std::string> keys;
  for (const sim::TaskWait& wait : hang.waits) {
    if (wait.task != hang.waits.front().task) continue;
    keys.insert(absl::StrCat(
        static_cast<int>(wait.kind), wait.polls ? " polls " : " ",
        wait.kind == sim::WaitKind::kNamed ? KeyOfText(wait.what, hang.host)
                                           : wait.what));
  }
  return absl::StrJoin(keys, ",");
}

}  // namespace

std::string WordsThatStay(absl::string_view text, absl::string_view host) {
  std::string key;
  for (absl::string_view word : absl::StrSplit(text.substr(0, text.find('\n')),
                                               ' ', absl::SkipEmpty())) {
    if (word == host) continue;
    word.remove_prefix(word.rfind('/') + 1);
    absl::StrAppend(&key, " ",
                    word.substr(0, word.find_first_of("0123456789")));
  }
  return key;
}

std::vector<KeyStack> KeyStacksOf(const sim::Finding& finding) {
  using Use = sim::FindingStack::Use;
  std::vector<KeyStack> keys;
  std::set<std::string> seen;
  for (const sim::FindingStack& stack : finding.stacks) {
    if (stack.use == Use::kShown ||
        (stack.use == Use::kFault &&
         (!keys.empty() || !IsKnownByItsFault(finding)))) {
      continue;
    }
    stacks::CallStack found = stacks::Symbolize(stack.addresses);
    KeyStack key = {std::move(found.frames), stack.use != Use::kFunction};
    if (!found.unfiltered) {
      key.frames.resize(std::min(key.frames.size(),
                                 key.by_line ? KeyFramesOf(key.frames) : 1));
    }
    if (!key.frames.empty() && seen.insert(KeyOfStack(key)).second) {
      keys.push_back(std::move(key));
    }
  }
  return keys;
}

std::optional<stacks::Frame> PlaceOf(const sim::Finding& finding) {
  for (const sim::FindingStack& stack : finding.stacks) {
    const stacks::CallStack found = stacks::Symbolize(stack.addresses);
    if (!found.frames.empty()) return found.frames.front();
  }
  return std::nullopt;
}

// An error path that skips the cleaning up leaks more the later it is taken,
// but always the oldest object. One whose destroy was refused only follows from
// another, and one that an injected refusal left behind is the cause of all.
void PutRootLeakFirst(std::vector<sim::Finding>& findings) {
  if (findings.empty() || findings[0].kind != sim::FindingKind::kLeak ||
      findings[0].stacks.empty()) {
    return;
  }
  const auto rank = [&](const sim::Finding& leak) {
    if (leak.kind != sim::FindingKind::kLeak) return -1;
    if (leak.check == "dropped-after-fault") return 4;
    if (leak.check != "leak") return 0;
    if (leak.object_kind == "cm_channel") return 3;
    return leak.object_kind == "cm_id" ? 2 : 1;
  };
  auto root = findings.begin();
  for (auto leak = root; leak != findings.end(); ++leak) {
    // A process lists its verbs objects newest first.
    if (rank(*leak) > rank(*root) ||
        (rank(*leak) == 1 && rank(*root) == 1 && leak->host == root->host)) {
      root = leak;
    }
  }
  std::rotate(findings.begin(), root, root + 1);
}

std::string SignatureOf(absl::Span<const sim::Finding> findings) {
  if (findings.empty()) return "";
  const sim::Finding& first = findings.front();
  const absl::string_view kind = sim::FindingKindName(first.kind);
  std::set<std::string> places;
  for (const KeyStack& stack : KeyStacksOf(first)) {
    places.insert(KeyOfStack(stack));
  }
  if (!places.empty()) {
    if (first.kind == sim::FindingKind::kCrash) {
      const auto inside = stacks::Symbolize(first.stacks[0].addresses).inside;
      if (inside && inside->line != 0) places.insert(inside->Place());
      if (inside) places.insert(inside->function);
    }
    const bool by_place = first.kind == sim::FindingKind::kHang;
    return absl::StrCat(kind, "|", by_place ? "" : first.check, "|",
                        first.object_kind, "|", first.code, "|",
                        absl::StrJoin(places, "|"));
  }
  if (first.kind == sim::FindingKind::kLeak && !first.object_kind.empty()) {
    return absl::StrCat(kind, "|", OutermostLeak(findings));
  }
  return absl::StrCat(
      kind, "|", first.check, "|", first.object_kind, "|", first.operation, "|",
      first.code, "|", first.location, "|",
      KeyOfText(first.check.empty() ? first.message : first.label, first.host),
      "|", WaitsOfFirstTask(first));
}

}  // namespace faultline::faults
