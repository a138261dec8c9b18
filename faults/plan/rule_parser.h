// Turns the words of one line into a rule.
#ifndef FAULTLINE_FAULTS_PLAN_RULE_PARSER_H_
#define FAULTLINE_FAULTS_PLAN_RULE_PARSER_H_

#include <map>
#include <optional>
#include <string>

#include "faults/plan/plan.h"
#include "faults/plan/validate.h"
#include "faults/plan/words.h"

namespace faultline::faults {

// Where each part of a rule was written, by the names that RuleError::part
// uses.
struct PartColumns {
  ParseError Locate(const RuleError& error) const;

  std::map<std::string, int> columns;
};

struct ParsedRule {
  Rule rule;
  PartColumns parts;
  std::optional<ParseError> error;
};

// `line` has at least one word.
ParsedRule ParseRuleWords(const WordList& line);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_RULE_PARSER_H_
