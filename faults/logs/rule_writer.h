// Decides whether each failure in a log is a cause, to inject, or a
// consequence, to expect; and fills in, as a stated guess, what the log leaves
// out.
#ifndef FAULTLINE_FAULTS_LOGS_RULE_WRITER_H_
#define FAULTLINE_FAULTS_LOGS_RULE_WRITER_H_

#include <string>
#include <utility>
#include <vector>

#include "faults/logs/logged_failure.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

class RuleWriter {
 public:
  // In the order of the log. `source` starts the rule's comment.
  void Add(const LoggedFailure& failure, std::string source);

  std::vector<Rule> Finish() && { return std::move(rules_); }

 private:
  // Each returns false if nothing went wrong after all.
  bool WriteCall(const LoggedFailure& failure, Rule& rule) const;
  bool WriteCompletion(const LoggedFailure& failure, Rule& rule) const;
  bool WriteEvent(const LoggedFailure& failure, Rule& rule);
  static bool WriteCmEvent(const LoggedFailure& failure, Rule& rule);

  void Place(Rule& rule) const;
  bool Injects(Action action) const;

  std::vector<Rule> rules_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_RULE_WRITER_H_
