#include "faults/flags/search_flags.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "faults/flags/shared_flags.h"
#include "faults/plan/format.h"
#include "faults/plan/vocabulary.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

// Gives a word's usual spelling, or says what the flag takes.
using Speller = std::function<absl::StatusOr<std::string>(absl::string_view)>;

std::string WordFor(int kind) {
  return absl::StrReplaceAll(NameOf(static_cast<FaultKind>(kind)),
                             {{" ", "-"}});
}

absl::StatusOr<std::string> SpellKind(absl::string_view word) {
  std::vector<std::string> all;
  for (int kind = 0; kind < kFaultKindCount; ++kind) {
    if (all.emplace_back(WordFor(kind)) ==
        absl::StrReplaceAll(word, {{"_", "-"}})) {
      return all.back();
    }
  }
  return absl::InvalidArgumentError("some of " + absl::StrJoin(all, ", "));
}

absl::StatusOr<std::string> SpellVerb(absl::string_view word) {
  for (const VerbInfo& info : kAllVerbs) {
    if (info.name == absl::StripPrefix(word, "ibv_")) {
      return FormatWhere(info.family);
    }
  }
  for (const NameTable* names : {&kCmCallNames, &kNounNames}) {
    if (const std::optional<int> found = names->Parse(word)) {
      return names->Name(*found);
    }
  }
  return absl::InvalidArgumentError(
      "verbs, rdma_* calls or other nouns of a plan, such as completion");
}

absl::StatusOr<std::string> SpellName(absl::string_view word) {
  if (word.empty())
    return absl::InvalidArgumentError("names, such as a,b or -c");
  return std::string(word);
}

FlagSetter IntoFilter(NameFilter& filter, const Speller& spell) {
  return [&filter, spell](const std::string& list) {
    for (absl::string_view word : absl::StrSplit(list, ',')) {
      word = absl::StripAsciiWhitespace(word);
      const bool except = absl::ConsumePrefix(&word, "-");
      const absl::StatusOr<std::string> name = spell(word);
      if (!name.ok()) return name.status();
      (except ? filter.except : filter.only).insert(*name);
    }
    return absl::OkStatus();
  };
}

FlagSetter IntoShard(int& shard, int& shards) {
  return [&](const std::string& text) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(text, absl::MaxSplits('/', 1));
    if (!absl::SimpleAtoi(parts.first, &shard) ||
        !absl::SimpleAtoi(parts.second, &shards) || shard < 1 ||
        shard > shards) {
      return absl::InvalidArgumentError("I/N, with I from 1 to N");
    }
    --shard;
    return absl::OkStatus();
  };
}

}  // namespace

std::vector<Flag> SearchFlags::Flags() {
  return {
      {"known", "FILE", "accept the findings that it lists", IntoPath(known)},
      {"write-known", "FILE", "accept every finding, and add it to that file",
       IntoPath(write_known)},
      {"hosts", "LIST", "inject only on these; -NAME leaves one out",
       IntoFilter(scope.hosts, SpellName), true},
      {"verbs", "LIST", "the same for calls, such as reg_mr,rdma_accept",
       IntoFilter(scope.verbs, SpellVerb), true},
      {"kinds", "LIST", "the same for kinds of fault, such as call-error,kill",
       IntoFilter(kinds, SpellKind), true},
      {"all-faults", "", "add what only a misbehaving driver does",
       Into(all_faults)},
      {"handled-abort", "", "a direct abort() after a fault is no finding",
       Into(handled_abort)},
      {"budget", "DURATION", "stop searching after this much real time",
       Into(budget)},
      {"shard", "I/N", "run only part I, from 1, of N",
       IntoShard(shard, shards)},
      {"resume", "", "go on from what an earlier search left in --out",
       Into(resume)}};
}

Flag SearchFlags::ProgramsFlag() {
  return {"programs", "LIST", "as --hosts, for the names of programs",
          IntoFilter(scope.programs, SpellName), true};
}

absl::StatusOr<std::optional<KnownFindings>> SearchFlags::LoadKnown() const {
  if (known.empty() && write_known.empty()) return std::nullopt;
  const bool learns = !write_known.empty();
  absl::StatusOr<KnownFindings> loaded =
      KnownFindings::Load(learns ? write_known : known, learns);
  if (!loaded.ok()) return loaded.status();
  return *std::move(loaded);
}

bool SearchFlags::limits_faults() const {
  return std::ranges::any_of(
      std::vector{&scope.hosts, &scope.programs, &scope.verbs, &kinds},
      [](const NameFilter* names) {
        return !names->only.empty() || !names->except.empty();
      });
}

void SearchFlags::ApplyTo(SearchOptions& options) const {
  if (!kinds.only.empty()) options.kinds = {};
  for (int kind = 0; kind < kFaultKindCount; ++kind) {
    const FaultKinds one = {static_cast<FaultKind>(kind)};
    if (kinds.only.contains(WordFor(kind)))
      options.kinds = options.kinds.With(one);
    if (kinds.except.contains(WordFor(kind))) {
      options.kinds = options.kinds.Without(one);
    }
  }
  options.scope = scope;
  options.scope.timed_actions = scope.verbs.only.empty() || !kinds.only.empty();
  options.all_faults |= all_faults;
  options.handled_abort |= handled_abort;
  options.budget = budget.value_or(options.budget);
  options.journal.resume = resume;
}

}  // namespace faultline::faults
