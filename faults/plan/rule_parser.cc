#include "faults/plan/rule_parser.h"

#include <charconv>
#include <climits>
#include <cstdint>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "faults/plan/format.h"
#include "faults/plan/vocabulary.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

// Text to interpret, and where it stands.
struct Value {
  absl::string_view text;
  int column = 0;
};

Value ValueOf(const Word& word) {
  return word.value ? Value{*word.value, word.value_column}
                    : Value{word.text, word.column};
}

// Lets a misspelling be compared with names that have no prefix.
absl::string_view WithoutPrefix(absl::string_view text) {
  for (const absl::string_view prefix :
       {"IBV_WC_", "IBV_WR_", "IBV_QPS_", "IBV_QPT_", "IBV_EVENT_", "IBV_",
        "RDMA_CM_EVENT_"}) {
    if (absl::StartsWithIgnoreCase(text, prefix)) {
      return text.substr(prefix.size());
    }
  }
  return text;
}

// After the first mistake, the line looks empty and values are arbitrary.
class RuleParser {
 public:
  explicit RuleParser(const WordList& line)
      : words_(line.words), end_column_(line.end_column) {}

  ParsedRule Parse() && {
    ParseHead();
    while (More() && Peek().value) ParseSelector(Take());
    if (TakeIf("->")) {
      ParseEffect();
    } else if (!rule_.expect || (More() && !Peek().Is("optional"))) {
      Fail(Column(), "expected a selector such as nth=1, or '->' and an effect",
           More() ? ", not " + Shown(Peek().text) : "");
    }
    rule_.optional = TakeIf("optional");
    if (More()) RefuseExtraWord(Peek());
    if (!mistake_) {
      if (const auto flaw = FindFlaw(rule_)) mistake_ = parts_.Locate(*flaw);
    }
    return {std::move(rule_), std::move(parts_), std::move(mistake_)};
  }

 private:
  bool More() const { return !mistake_ && !words_.empty(); }
  const Word& Peek() const { return words_.front(); }
  int Column() const { return words_.empty() ? end_column_ : Peek().column; }

  const Word& Take() {
    const Word& word = Peek();
    words_.remove_prefix(1);
    return word;
  }

  bool TakeIf(absl::string_view keyword) {
    if (!More() || !Peek().Is(keyword)) return false;
    Mark(keyword, Take().column);
    return true;
  }

  std::optional<Value> TakeKey(absl::string_view key) {
    if (!More() || !Peek().value || !absl::EqualsIgnoreCase(Peek().text, key)) {
      return std::nullopt;
    }
    Mark(key, Column());
    return ValueOf(Take());
  }

  Value TakeOperand(absl::string_view needed) {
    if (More() && !Peek().value && !Peek().Is("->")) return ValueOf(Take());
    Fail(Column(), "expected ", needed);
    return {};
  }

  // False if the part was there already.
  bool Mark(absl::string_view part, int column) {
    return parts_.columns.emplace(part, column).second;
  }

  template <typename... Pieces>
  void Fail(int column, const Pieces&... pieces) {
    if (!mistake_) mistake_ = Mistake{column, absl::StrCat(pieces...)};
  }

  uint64_t ReadNumber(Value value, uint64_t least, uint64_t most) {
    const std::optional<uint64_t> number = ParseNumber(value.text);
    if (number && *number >= least && *number <= most) return *number;
    Fail(value.column, "expected a whole number from ", least, " to ", most,
         ", not ", Shown(value.text));
    return least;
  }

  int ReadInt(Value value, int least, int most = INT_MAX) {
    return static_cast<int>(ReadNumber(value, least, most));
  }

  int ReadName(Value value, absl::string_view what, const NameTable& names) {
    if (const auto named = names.Parse(value.text)) return *named;
    Fail(value.column,
         UnknownWord(what, WithoutPrefix(value.text), NamesIn(names)));
    return 0;
  }

  int ReadNameOrNumber(Value value, absl::string_view what,
                       const NameTable& names, int least, int most) {
    return ParseNumber(value.text) ? ReadInt(value, least, most)
                                   : ReadName(value, what, names);
  }

  absl::Duration ReadDuration(Value value) {
    if (const auto duration = ParseDuration(value.text)) return *duration;
    Fail(value.column, "expected a time such as 5ms (in ns, us, ms, s, m or h",
         ", up to a year), not ", Shown(value.text));
    return absl::ZeroDuration();
  }

  Moment ReadMoment(Value value) {
    const size_t plus = value.text.find('+');
    const absl::string_view name = value.text.substr(0, plus);
    if (!IsMomentName(name)) return {"", ReadDuration(value)};
    Moment moment{absl::AsciiStrToLower(name), absl::ZeroDuration()};
    if (plus != absl::string_view::npos) {
      moment.offset = ReadDuration({value.text.substr(plus + 1),
                                    value.column + static_cast<int>(plus) + 1});
    }
    return moment;
  }

  void ParseHead() {
    if (!Peek().value && Peek().text.size() > 1 && Peek().text.back() == ':') {
      Mark(kNamePart, Column());
      rule_.name = absl::AsciiStrToLower(absl::StripSuffix(Take().text, ":"));
    }
    rule_.expect = TakeIf("expect");
    Mark(kWherePart, Column());
    ParseWhere(TakeOperand("a verb, or a noun such as completion"));
    if (rule_.where.noun == Noun::kAt) {
      Mark("at", Column());
      rule_.at = ReadMoment(TakeOperand("a time, such as 5ms or NAME+1ms"));
    }
  }

  void ParseWhere(Value word) {
    if (const auto verb = kVerbNames.Parse(word.text)) {
      rule_.where = static_cast<Verb>(*verb);
    } else if (const auto call = kCmCallNames.Parse(word.text)) {
      rule_.where = static_cast<CmCall>(*call);
    } else if (const auto noun = kNounNames.Parse(word.text)) {
      rule_.where = static_cast<Noun>(*noun);
    } else {
      std::vector<absl::string_view> valid;
      for (const NameTable* table : {&kVerbNames, &kCmCallNames, &kNounNames}) {
        for (const auto& entry : table->entries()) valid.push_back(entry.name);
      }
      valid.insert(valid.end(), {"expect", "seed", "device", "set", "choices",
                                 "faultline-plan"});
      Fail(word.column,
           UnknownWord("verb or noun", WithoutPrefix(word.text), valid));
    }
  }

  void ParseSelector(const Word& word) {
    const std::string key = absl::AsciiStrToLower(word.text);
    const Value value = ValueOf(word);
    if (!Mark(key, word.column)) {
      return Fail(word.column, Shown(key + "="), " is given twice");
    }
    if (key == "nth" || key == "every" || key == "p") {
      if (!Mark(kSchedulePart, value.column)) {
        return Fail(word.column, "a rule takes one of nth=, every= and p=");
      }
      rule_.schedule = ReadSchedule(key, value);
      return;
    }
    if (key == "after") {
      rule_.select.after = ReadMoment(value);
      return;
    }
    std::vector<absl::string_view> valid = {"nth", "every", "p", "after"};
    for (const SelectorInfo& selector : AllSelectors()) {
      if (selector.key == key) return ReadSelector(selector, word);
      valid.push_back(selector.key);
    }
    if (key == "status" || key == "corrupt") {
      return Fail(word.column, key, "= is an effect, so it needs '->' first");
    }
    Fail(word.column, UnknownWord("selector", word.text, valid));
  }

  void ReadSelector(const SelectorInfo& selector, const Word& word) {
    const Value value = ValueOf(word);
    const NameTable* names = selector.names(rule_.where);
    if (!selector.applies(rule_.where)) {
      // Whatever the value, FindFlaw will refuse the key.
      if (selector.text != nullptr) rule_.select.*selector.text = "?";
      if (selector.number != nullptr) rule_.select.*selector.number = 0;
    } else if (selector.text == &Selectors::kind) {
      rule_.select.kind = absl::AsciiStrToLower(value.text);
      parts_.columns["kind"] = value.column;
    } else if (selector.text != nullptr) {
      rule_.select.*selector.text = std::string(value.text);
    } else if (names == nullptr) {
      rule_.select.*selector.number = ReadInt(value, 1);
    } else if (selector.number == &Selectors::opcode ||
               selector.number == &Selectors::type) {
      // Newer providers have opcodes and events that have no name here.
      rule_.select.*selector.number =
          ReadNameOrNumber(value, selector.key, *names, 0, UINT8_MAX);
    } else {
      rule_.select.*selector.number = ReadName(
          value, selector.key == "queue" ? "queue" : "QP state", *names);
    }
  }

  Schedule ReadSchedule(absl::string_view key, Value value) {
    const auto count = [&](absl::string_view text) {
      const std::optional<uint64_t> number = ParseNumber(text);
      if (number && *number != Schedule::kNoEnd) return *number;
      Fail(value.column, "expected ",
           key == "nth" ? "nth=N, nth=N..M or nth=N+" : "every=N", ", not ",
           Shown(value.text));
      return uint64_t{1};
    };
    absl::string_view text = value.text;
    if (key == "every") return Schedule::Every(count(text));
    if (key == "p") {
      double chance = -1;  // FindFlaw says what a chance is.
      const char* end = text.data() + text.size();
      const bool whole = std::from_chars(text.data(), end, chance).ptr == end;
      return Schedule::Chance(whole && text.front() != '-' ? chance : -1);
    }
    if (absl::ConsumeSuffix(&text, "+")) return Schedule::From(count(text));
    const size_t dots = text.find("..");
    if (dots == absl::string_view::npos) return Schedule::Nth(count(text));
    const uint64_t first = count(text.substr(0, dots));
    return Schedule::Range(first, count(text.substr(dots + 2)));
  }

  void ParseEffect() {
    Mark(kEffectPart, Column());
    if (!More()) {
      return Fail(Column(), "expected an effect: ", ListEffects(rule_.where));
    }
    const Word& word = Peek();
    const std::string spelling = word.text + (word.value ? "=" : "");
    for (const ActionInfo& info : AllActions()) {
      if (!absl::EqualsIgnoreCase(info.word, spelling)) continue;
      rule_.effect.action = info.action;
      return ParseOperands(ValueOf(Take()));
    }
    if (AtErrno()) {
      rule_.effect.action = Action::kErrno;
      return ParseFailure();
    }
    if (!word.value && kWcStatusNames.Parse(word.text)) {
      return Fail(word.column, "a completion's status is written ",
                  Shown("status=" + word.text));
    }
    std::vector<absl::string_view> valid;
    if (InfoOf(Action::kErrno).applies(rule_.where)) {
      valid = NamesIn(kErrnoNames);
    }
    for (const ActionInfo& info : AllActions()) {
      if (info.applies(rule_.where) && !info.word.empty()) {
        valid.push_back(info.word);
      }
    }
    Fail(word.column, UnknownWord("effect", spelling, valid));
  }

  bool AtErrno() const {
    return More() && !Peek().value &&
           (kErrnoNames.Parse(Peek().text) || ParseNumber(Peek().text));
  }

  void ParseFailure() {
    Mark("errno", Column());
    Effect& effect = rule_.effect;
    effect.error =
        ReadNameOrNumber(ValueOf(Take()), "errno", kErrnoNames, 1, 4095);
    effect.gone = TakeIf("gone");
    if (const auto accept = TakeKey("accept")) {
      effect.accept = ReadInt(*accept, 0);
    }
  }

  // What follows the action's own word, whose value, if any, is `value`.
  void ParseOperands(Value value) {
    Effect& effect = rule_.effect;
    switch (effect.action) {
      case Action::kDelay:
        effect.delay = ReadDuration(TakeOperand("a time, such as 'delay 2ms'"));
        if (AtErrno()) ParseFailure();
        break;
      case Action::kStatus:
        effect.status = ReadNameOrNumber(value, "status", kWcStatusNames, 0,
                                         kWcStatusNames.entries().back().value);
        if (const auto vendor = TakeKey("vendor_err")) {
          effect.vendor_err =
              static_cast<uint32_t>(ReadNumber(*vendor, 0, UINT32_MAX));
        }
        break;
      case Action::kCorrupt:
        effect.field =
            static_cast<WcField>(ReadName(value, "field", kWcFieldNames));
        if (!TakeIf("plausible") && TakeIf("wild")) effect.lie = Lie::kWild;
        break;
      case Action::kHold:
        if (!TakeIf("until")) Fail(Column(), "expected 'hold until NAME'");
        parts_.columns["until"] = Column();
        effect.until = ReadMoment(TakeOperand("the name of a moment"));
        break;
      case Action::kBecome:
        effect.type = ReadName(TakeOperand("an event, such as REJECTED"),
                               "event", kCmEventNames);
        break;
      case Action::kGidChange:
        if (const auto index = TakeKey("index")) {
          effect.index = ReadInt(*index, 0, UINT16_MAX);
        }
        break;
      case Action::kPartition:
      case Action::kHeal:
        effect.peer = std::string(TakeOperand("the name of a host").text);
        break;
      default:
        break;
    }
  }

  void RefuseExtraWord(const Word& word) {
    std::vector<absl::string_view> valid = {"optional"};
    const Effect& effect = rule_.effect;
    if (effect.error != 0) {
      valid.insert(valid.end(), {"gone", "accept="});
    } else if (effect.action == Action::kDelay && rule_.where.is_call()) {
      for (const auto& entry : kErrnoNames.entries()) {
        valid.push_back(entry.name);
      }
    }
    if (effect.action == Action::kStatus) valid.emplace_back("vendor_err=");
    if (effect.action == Action::kCorrupt) valid.emplace_back("wild");
    if (effect.action == Action::kGidChange) valid.emplace_back("index=");
    const std::string spelling = word.text + (word.value ? "=" : "");
    bool misplaced = rule_.optional || word.Is("->");
    for (const absl::string_view known : valid) {
      misplaced = misplaced || absl::EqualsIgnoreCase(known, spelling);
    }
    if (misplaced) {
      return Fail(word.column, Shown(spelling), " is out of place after ",
                  Shown(rule_.optional ? "optional" : FormatEffect(effect)));
    }
    Fail(word.column, UnknownWord("word", spelling, valid));
  }

  absl::Span<const Word> words_;
  int end_column_;
  Rule rule_;
  PartColumns parts_;
  std::optional<Mistake> mistake_;
};

}  // namespace

Mistake PartColumns::Locate(const Flaw& flaw) const {
  const auto part = columns.find(std::string(flaw.part));
  return {part != columns.end() ? part->second : 1, flaw.cause};
}

ParsedRule ParseRuleWords(const WordList& line) {
  return RuleParser(line).Parse();
}

}  // namespace faultline::faults
