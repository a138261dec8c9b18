#include "faults/search/shrink_trials.h"

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <utility>

#include "faults/search/choice_log.h"
#include "faults/search/signature.h"

namespace faultline::faults {
namespace {

// A workload has runs to spare that would take hours if each had to be killed,
// so one that was counts as this many more.
constexpr size_t kCostOfTimeout = 50;

// Without the zeros at the end of each list, which go without saying.
void WriteChoices(const Workload& workload, Plan& plan) {
  plan.choices.clear();
  for (const auto& [host, list] : workload) {
    std::vector<uint32_t> values = list.values;
    while (!values.empty() && values.back() == 0) values.pop_back();
    if (!values.empty()) plan.choices[host] = std::move(values);
  }
  if (plan.choices.empty() && !workload.empty()) plan.choices[""] = {0};
}

}  // namespace

std::vector<CellResult> ShrinkTrials::Run(const std::vector<Plan>& plans) {
  const size_t cells = std::min(plans.size(), runs_left());
  if (cells == 0) return {};
  runs_left_ -= cells;
  auto results = runner_.Run(
      {.cells = cells, .run = {.stacks = true}, .log_choices = true},
      [&](size_t i) { return plans[i]; });
  status_ = results.status();
  if (!results.ok()) return {};
  if (results->size() < cells) runs_left_ = 0;
  for (const CellResult& result : *results) {
    if (result.timed_out && !best_.choices.empty()) {
      runs_left_ -= std::min(runs_left_, kCostOfTimeout);
    }
  }
  return *std::move(results);
}

bool ShrinkTrials::FailsAlike(const CellResult& result) const {
  return !result.findings.empty() &&
         (signature_.empty() || SignatureOf(result.findings) == signature_);
}

void ShrinkTrials::Adopt(Plan plan, CellResult result) {
  assert(FailsAlike(result));
  signature_ = SignatureOf(result.findings);
  best_ = std::move(plan);
  result_ = std::move(result);
  if (fixed_.choices.empty()) WriteChoices(result_.workload, best_);
}

bool ShrinkTrials::TryAny(std::vector<Plan> candidates) {
  std::vector<CellResult> results = Run(candidates);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!FailsAlike(results[i])) continue;
    Adopt(std::move(candidates[i]), std::move(results[i]));
    return true;
  }
  return false;
}

}  // namespace faultline::faults
