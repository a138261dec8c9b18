// The tables of the plan language: its nouns, selectors and effects, and which
// go together. The parser, the printer and the checks all read them.
#ifndef FAULTLINE_FAULTS_PLAN_VOCABULARY_H_
#define FAULTLINE_FAULTS_PLAN_VOCABULARY_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "faults/plan/plan.h"
#include "transport/verbs/names.h"

namespace faultline::faults {

extern const NameTable kNounNames;     // Not kVerb or kCmCall.
extern const NameTable kWcFieldNames;  // The value is a WcField.

// A selector other than after=. It has either `text` or `number`.
struct SelectorInfo {
  absl::string_view key;
  std::string Selectors::* text;
  int Selectors::* number;
  bool (*applies)(Where where);
  // The names of its values; null if it is text or a count from 1.
  const NameTable* (*names)(Where where);
};

// In canonical order.
absl::Span<const SelectorInfo> AllSelectors();

struct ActionInfo {
  Action action;
  // Empty for kErrno, which is spelt as the errno. Ends in "=" if the action is
  // written as KEY=VALUE.
  absl::string_view word;
  bool (*applies)(Where where);
};

absl::Span<const ActionInfo> AllActions();
const ActionInfo& InfoOf(Action action);

// The values of kind=.
absl::Span<const absl::string_view> KindsOf(Noun noun);

inline constexpr absl::string_view kUnsignaled = "unsignaled";

std::vector<absl::string_view> NamesIn(const NameTable& table);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_VOCABULARY_H_
