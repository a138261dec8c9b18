// The part of a subject that a user has limited the faults to.
#ifndef FAULTLINE_FAULTS_SEARCH_SCOPE_H_
#define FAULTLINE_FAULTS_SEARCH_SCOPE_H_

#include <set>
#include <string>

namespace faultline::faults {

struct NameFilter {
  bool Admits(const std::string& name) const {
    return (only.empty() || only.contains(name)) && !except.contains(name);
  }

  std::set<std::string> only = {};  // Empty for all.
  std::set<std::string> except = {};
};

struct FaultScope {
  NameFilter hosts = {};
  NameFilter programs = {};
  NameFilter verbs =
      {};  // And the plan's other nouns, as FormatWhere has them.
  // Whether a fault of a port, device, host or process may come just before a
  // call that is in scope.
  bool timed_actions = true;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SCOPE_H_
