#include "faults/search/result.h"

namespace faultline::faults {

void OutcomeCounts::Add(CellOutcome outcome) {
  switch (outcome) {
    case CellOutcome::kRecovered:
      ++recovered;
      break;
    case CellOutcome::kFailedCleanly:
      ++failed_cleanly;
      break;
    case CellOutcome::kFinding:
      ++findings;
      break;
    case CellOutcome::kNotReached:
      ++not_reached;
      break;
  }
}

OutcomeCounts& OutcomeCounts::operator+=(const OutcomeCounts& other) {
  recovered += other.recovered;
  failed_cleanly += other.failed_cleanly;
  findings += other.findings;
  not_reached += other.not_reached;
  return *this;
}

OutcomeCounts SearchResult::total() const {
  OutcomeCounts sum = singles.counts;
  sum += positions.counts;
  sum += pairs.counts;
  sum += workloads.counts;
  sum += random.counts;
  return sum;
}

}  // namespace faultline::faults
