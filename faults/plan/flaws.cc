#include "faults/plan/flaws.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "faults/plan/errnos.h"
#include "faults/plan/format.h"
#include "faults/plan/vocabulary.h"
#include "faults/plan/words.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

constexpr int kLargestErrno = 4095;

template <typename... Pieces>
Flaw FlawIn(absl::string_view part, const Pieces&... pieces) {
  return {part, absl::StrCat(pieces...)};
}

std::string ListSelectors(Where where) {
  std::string list;
  for (const SelectorInfo& selector : AllSelectors()) {
    if (!selector.applies(where)) continue;
    absl::StrAppend(&list, list.empty() ? "" : ", ", selector.key, "=");
  }
  return list;
}

std::optional<Flaw> FindSelectorFlaw(const Rule& rule) {
  const Selectors& select = rule.select;
  for (const SelectorInfo& selector : AllSelectors()) {
    const bool given = selector.text != nullptr
                           ? !(select.*selector.text).empty()
                           : select.*selector.number != kAny;
    if (given && !selector.applies(rule.where)) {
      return FlawIn(selector.key, FormatWhere(rule.where), " has no ",
                    selector.key, "=; it takes ", ListSelectors(rule.where));
    }
  }
  const auto kinds = KindsOf(rule.where.noun);
  if (!select.kind.empty() &&
      std::find(kinds.begin(), kinds.end(), select.kind) == kinds.end()) {
    return FlawIn("kind", UnknownWord("kind", select.kind, kinds));
  }
  if (select.kind == kUnsignaled &&
      (rule.expect || rule.effect.action != Action::kStatus)) {
    return FlawIn("kind",
                  "an unsignaled request has no completion until it fails, so "
                  "the only fault that it takes is status=");
  }
  return std::nullopt;
}

std::optional<Flaw> FindScheduleFlaw(const Rule& rule) {
  const Schedule& schedule = rule.schedule;
  if (schedule.kind == Schedule::Kind::kAlways) return std::nullopt;
  if (schedule.kind == Schedule::Kind::kChance) {
    if (rule.expect) return FlawIn(kSchedulePart, "expect takes no p=");
    if (schedule.chance >= 0 && schedule.chance <= 1) return std::nullopt;
    return FlawIn(kSchedulePart, "p= is a chance from 0 to 1, such as 0.01");
  }
  if (schedule.first == 0) {
    return FlawIn(kSchedulePart, "matches are counted from 1");
  }
  if (schedule.kind == Schedule::Kind::kRange &&
      schedule.last < schedule.first) {
    return FlawIn(kSchedulePart, "this range ends before it starts");
  }
  return std::nullopt;
}

std::optional<Flaw> FindTimedFlaw(const Rule& rule) {
  const Action action = rule.effect.action;
  const Selectors& select = rule.select;
  if (rule.schedule.kind != Schedule::Kind::kAlways) {
    return FlawIn(kSchedulePart, "an 'at' rule fires once, so has no count");
  }
  if (select.after) return FlawIn("after", "write 'at NAME+TIME', not after=");
  const bool on_port = action == Action::kPortDown ||
                       action == Action::kPortUp ||
                       action == Action::kGidChange;
  const bool on_device = on_port || action == Action::kDeviceFatal ||
                         action == Action::kDeviceBack;
  const absl::string_view word = InfoOf(action).word;
  if (select.port != kAny && !on_port) {
    return FlawIn("port", word, " takes no port=");
  }
  if (!select.dev.empty() && !on_device) {
    return FlawIn("dev", word, " takes no dev=");
  }
  if (!select.process.empty()) {
    return FlawIn("process", word, " acts on a whole host, so takes host=");
  }
  if ((action == Action::kPartition || action == Action::kHeal) &&
      rule.effect.peer.empty()) {
    return FlawIn(kEffectPart, word, " needs the name of a host");
  }
  return std::nullopt;
}

std::optional<Flaw> FindFailureFlaw(const Rule& rule) {
  const Effect& effect = rule.effect;
  const bool is_verb = rule.where.noun == Noun::kVerb;
  if (effect.error < 0 || effect.error > kLargestErrno ||
      (effect.action == Action::kErrno && effect.error == 0)) {
    return FlawIn("errno", "an errno is from 1 to ", kLargestErrno);
  }
  if (effect.error != 0 && !InfoOf(Action::kErrno).applies(rule.where)) {
    return FlawIn("errno", FormatWhere(rule.where), " cannot report an errno");
  }
  if (effect.gone && (!is_verb || !IsDestroy(rule.where.verb))) {
    return FlawIn("gone",
                  "only a verb that destroys can leave its object gone");
  }
  if (effect.accept != 0 && (!is_verb || !IsPost(rule.where.verb))) {
    return FlawIn("accept",
                  "only post_send, post_recv and post_srq_recv can accept part "
                  "of a chain");
  }
  if ((effect.gone || effect.accept != 0) &&
      (effect.error == 0 || rule.expect)) {
    return FlawIn(effect.gone ? "gone" : "accept",
                  "this can only follow an errno that is injected");
  }
  return std::nullopt;
}

std::optional<Flaw> FindEffectFlaw(const Rule& rule) {
  const Action action = rule.effect.action;
  const ActionInfo& info = InfoOf(action);
  if (!info.applies(rule.where)) {
    return FlawIn(kEffectPart, FormatWhere(rule.where), " cannot take ",
                  info.word.empty() ? "an errno" : Shown(info.word),
                  "; it takes ", ListEffects(rule.where));
  }
  if (rule.expect && action != Action::kPass && action != Action::kErrno &&
      action != Action::kStatus) {
    return FlawIn(kEffectPart, "expect takes an errno, status= or no effect",
                  action == Action::kHang
                      ? "; write 'expect finding kind=hang' for a hang"
                      : "");
  }
  if (action == Action::kStatus && rule.effect.status == IBV_WC_SUCCESS &&
      !rule.expect) {
    return FlawIn(kEffectPart, "SUCCESS is no fault; name an error status");
  }
  if (kWcStatusNames.Find(rule.effect.status).empty()) {
    return FlawIn(kEffectPart, "there is no status ", rule.effect.status);
  }
  return FindFailureFlaw(rule);
}

// The name that must pass before `rule` can fire.
const std::string& Prerequisite(const Rule& rule) {
  return rule.select.after ? rule.select.after->name : rule.at.name;
}

using RulesByName = std::map<absl::string_view, size_t>;

std::optional<Flaw> FindUnknownMoment(const Rule& rule,
                                      const RulesByName& named) {
  const absl::string_view first = rule.select.after ? "after" : "at";
  for (const auto& [part, name] : {std::pair{first, &Prerequisite(rule)},
                                   {"until", &rule.effect.until.name}}) {
    if (name->empty() || named.contains(*name)) continue;
    std::vector<absl::string_view> known;
    for (const auto& entry : named) known.push_back(entry.first);
    return FlawIn(
        part, UnknownWord("moment", *name, known),
        known.empty() ? "; name a rule by starting it with NAME:" : "");
  }
  return std::nullopt;
}

// Each rule has at most one prerequisite, so a walk from each finds any cycle.
std::optional<Flaw> FindCycle(absl::Span<const Rule> rules,
                              const RulesByName& named) {
  std::vector<size_t> walked_from(rules.size(), rules.size());
  for (const auto& [name, start] : named) {
    size_t at = start;
    while (walked_from[at] == rules.size()) {
      walked_from[at] = start;
      const std::string& next = Prerequisite(rules[at]);
      if (next.empty()) break;
      at = named.find(next)->second;
      if (walked_from[at] != start) continue;
      return Flaw{rules[at].select.after ? "after" : "at",
                  absl::StrCat(Shown(rules[at].name),
                               " waits for itself, so it can never fire"),
                  at};
    }
  }
  return std::nullopt;
}

}  // namespace

std::string ListEffects(Where where) {
  std::vector<absl::string_view> words;
  for (const ActionInfo& info : AllActions()) {
    if (!info.applies(where)) continue;
    words.push_back(info.word.empty() ? "an errno" : info.word);
  }
  return absl::StrJoin(words, ", ");
}

std::optional<Flaw> FindFlaw(const Rule& rule) {
  const Noun noun = rule.where.noun;
  if (!rule.name.empty() && !IsMomentName(rule.name)) {
    return FlawIn(kNamePart, Shown(rule.name),
                  " cannot be a name: start with a letter, and use letters, "
                  "digits, '_', '-' and '.'");
  }
  if (rule.expect && !rule.name.empty()) {
    return FlawIn(kNamePart, "expect marks no moment, so it takes no name");
  }
  if (rule.expect ? noun == Noun::kAt : noun == Noun::kFinding) {
    return FlawIn(kWherePart, rule.expect ? "'at' cannot be expected"
                                          : "a finding can only be expected");
  }
  if (auto flaw = FindSelectorFlaw(rule)) return flaw;
  if (auto flaw = FindScheduleFlaw(rule)) return flaw;
  if (auto flaw = FindEffectFlaw(rule)) return flaw;
  return noun == Noun::kAt ? FindTimedFlaw(rule) : std::nullopt;
}

std::optional<Flaw> FindMomentFlaw(absl::Span<const Rule> rules) {
  RulesByName named;
  for (size_t i = 0; i < rules.size(); ++i) {
    if (!rules[i].name.empty() && !named.emplace(rules[i].name, i).second) {
      return Flaw{kNamePart,
                  absl::StrCat("an earlier rule is already called ",
                               Shown(rules[i].name)),
                  i};
    }
  }
  for (size_t i = 0; i < rules.size(); ++i) {
    if (auto flaw = FindUnknownMoment(rules[i], named)) {
      flaw->rule = i;
      return flaw;
    }
  }
  return FindCycle(rules, named);
}

}  // namespace faultline::faults
