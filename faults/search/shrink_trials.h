// The smallest failing plan so far, and the runs that may be spent on a
// smaller.
#ifndef FAULTLINE_FAULTS_SEARCH_SHRINK_TRIALS_H_
#define FAULTLINE_FAULTS_SEARCH_SHRINK_TRIALS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "faults/plan/plan.h"
#include "faults/search/cell_result.h"
#include "faults/search/cell_runner.h"

namespace faultline::faults {

class ShrinkTrials {
 public:
  // Both must outlive this. Every plan starts with the lines of `fixed`.
  ShrinkTrials(CellRunner& runner, const Plan& fixed)
      : runner_(runner), fixed_(fixed) {}

  void Allow(size_t runs) { runs_left_ += runs; }
  size_t runs_left() const { return status_.ok() ? runs_left_ : 0; }
  const absl::Status& status() const { return status_; }

  // The results of as many of `plans` as there are runs left for.
  std::vector<CellResult> Run(const std::vector<Plan>& plans);
  // Whether it failed as the best plan does; before there is one, in any way.
  bool FailsAlike(const CellResult& result) const;
  // Makes `plan` the best, with the choices that its run made written into it,
  // so that the seed decides them no longer.
  void Adopt(Plan plan, CellResult result);
  // Adopts the first of `candidates` that fails alike.
  bool TryAny(std::vector<Plan> candidates);

  const Plan& fixed() const { return fixed_; }
  const Plan& best() const { return best_; }
  const CellResult& result() const { return result_; }  // Of best().

 private:
  CellRunner& runner_;
  const Plan& fixed_;
  size_t runs_left_ = 0;
  absl::Status status_;
  std::string signature_;
  Plan best_;
  CellResult result_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SHRINK_TRIALS_H_
