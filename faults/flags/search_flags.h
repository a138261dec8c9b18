// The flags with which a project gates its CI on a sweep or a matrix.
#ifndef FAULTLINE_FAULTS_FLAGS_SEARCH_FLAGS_H_
#define FAULTLINE_FAULTS_FLAGS_SEARCH_FLAGS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "faults/flags/command_line.h"
#include "faults/search/known_findings.h"
#include "faults/search/options.h"
#include "faults/search/scope.h"

namespace faultline::faults {

struct SearchFlags {
  // They write to this object.
  std::vector<Flag> Flags();
  Flag ProgramsFlag();

  // Nothing if no flag names a file.
  absl::StatusOr<std::optional<KnownFindings>> LoadKnown() const;
  // All but the known findings, the journal's file and the shard.
  void ApplyTo(SearchOptions& options) const;
  bool limits_faults() const;

  std::string known;
  std::string write_known;
  FaultScope scope;
  NameFilter kinds;
  bool all_faults = false;
  bool handled_abort = false;
  std::optional<absl::Duration> budget;
  int shard = 0;  // From 0.
  int shards = 1;
  bool resume = false;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_FLAGS_SEARCH_FLAGS_H_
