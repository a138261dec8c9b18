// Decides whether each failure in a log is a cause, to inject, or a
// consequence, to expect; and fills in, as a stated guess, what the log leaves
// out.
#ifndef FAULTLINE_FAULTS_LOGS_RULE_WRITER_H_
#define FAULTLINE_FAULTS_LOGS_RULE_WRITER_H_

#include <string>
#include <vector>

#include "faults/logs/logged_failure.h"
#include "faults/plan/plan.h"

namespace faultline::faults {

// Adds the rule for `failure`, if it needs one, to those of the failures before
// it in the log. `source` starts the rule's comment.
void AddRuleFor(const LoggedFailure& failure, std::string source,
                std::vector<Rule>& rules);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_RULE_WRITER_H_
