#include "faults/search/result.h"

namespace faultline::faults {

void Tally::Add(Outcome outcome) {
  switch (outcome) {
    case Outcome::kRecovered:
      ++recovered;
      break;
    case Outcome::kFailedCleanly:
      ++failed_cleanly;
      break;
    case Outcome::kFinding:
      ++findings;
      break;
    case Outcome::kNotReached:
      ++not_reached;
      break;
  }
}

Tally& Tally::operator+=(const Tally& other) {
  recovered += other.recovered;
  failed_cleanly += other.failed_cleanly;
  findings += other.findings;
  not_reached += other.not_reached;
  return *this;
}

Tally SearchResult::total() const {
  Tally sum = singles.tally;
  sum += positions.tally;
  sum += pairs.tally;
  sum += workloads.tally;
  sum += random.tally;
  return sum;
}

}  // namespace faultline::faults
