#include "faults/testing/matrix_subject.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "faults/apply/apply.h"
#include "faults/plan/parse.h"
#include "faults/search/stable_hash.h"
#include "faults/testing/running_cell.h"
#include "transport/verbs/recorder/trace_writer.h"
#include "transport/verbs/recorder/tracing_verbs.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/world.h"
#include "verbs_sim/world/core.h"

namespace faultline::faults {
namespace {

// `first`, and then those of `rest` that are not among them.
template <typename Item>
std::vector<Item> UnionOf(const std::vector<Item>& first,
                          const std::vector<Item>& rest) {
  std::vector<Item> items = first;
  for (const Item& item : rest) {
    if (std::ranges::count(first, item) == 0) items.push_back(item);
  }
  return items;
}

void TraceCalls(sim::World& world, TraceSink& sink) {
  world.AddLayer([&world, &sink](sim::Host& host, Verbs& below) {
    return NewTracingVerbs(below, sink,
                           {.host = host.name(), .now_ns = [&world] {
                              return absl::ToInt64Nanoseconds(world.now());
                            }});
  });
}

// `plan`, in which nothing that `lines` has too needs to take effect.
Plan WithOptional(const Plan& lines, Plan plan) {
  for (const Setting& setting : lines.settings) {
    std::erase(plan.settings, setting);
  }
  for (Rule& rule : plan.rules) {
    rule.optional |= std::ranges::count(lines.rules, rule) != 0;
  }
  return plan;
}

void AddFindings(const char* check, std::vector<std::string> messages,
                 RunResult& result) {
  for (std::string& message : messages) {
    result.findings.push_back({.message = std::move(message), .check = check});
  }
}

}  // namespace

MatrixSubject::MatrixSubject(const Matrix& matrix, Plan own,
                             const ReplayOptions& replay)
    : matrix_(&matrix), own_(std::move(own)), replay_(replay) {}

absl::StatusOr<MatrixSubject> MatrixSubject::Create(
    const Matrix& matrix, const ReplayOptions& replay) {
  absl::StatusOr<Plan> own = ParsePlan(
      matrix.options.plan, absl::StrCat("the plan of ", matrix.full_name()),
      SimulatorChecks());
  if (!own.ok()) return own.status();
  return MatrixSubject(matrix, *std::move(own), replay);
}

Plan MatrixSubject::Complete(const Plan& plan) const {
  return {.seed = plan.seed.has_value() ? plan.seed : own_.seed,
          .device = own_.device.empty() ? plan.device : own_.device,
          .settings = UnionOf(own_.settings, plan.settings),
          .rules = UnionOf(own_.rules, plan.rules),
          .choices = plan.choices.empty() ? own_.choices : plan.choices};
}

SearchOptions MatrixSubject::Configure(SearchOptions defaults) const {
  const MatrixOptions& own = matrix_->options;
  SearchOptions options = std::move(defaults);
  options.base = Complete(options.base);
  // Matrices share their set-up, and profiles most of their sites. Between
  // them, different samples cover more.
  options.sample_seed = StableHash(matrix_->full_name() + options.base.device);
  options.kinds = own.kinds;
  options.all_faults |= own.all_faults;
  options.handled_abort |= own.handled_abort;
  options.site_filter = own.sites;
  options.depth = own.depth.value_or(options.depth);
  options.max_singles = own.max_singles.value_or(options.max_singles);
  options.max_pairs = own.max_pairs.value_or(options.max_pairs);
  options.seeds = own.seeds.value_or(options.seeds);
  options.workers.process_per_cell |= own.process_per_cell;
  return options;
}

absl::StatusOr<RunResult> MatrixSubject::Run(const Plan& plan,
                                             const RunOptions& options) {
  std::optional<StringTraceWriter> text;
  sim::WorldOptions world = matrix_->options.world;
  world.trace = options.trace ? &text.emplace() : replay_.trace;
  world.capture_stacks |= replay_.capture_stacks || options.stacks;
  absl::StatusOr<std::unique_ptr<AppliedPlan>> applied = AppliedPlan::Create(
      plan, world,
      {.log_sites = options.log_sites, .total_sites = options.total_sites});
  if (!applied.ok()) return applied.status();
  if (world.trace != nullptr) TraceCalls((*applied)->world(), *world.trace);
  sim::Core& core = CoreOf((*applied)->world());
  if (!replay_.capture_stacks) core.DeferSymbols();
  if (options.salvage != nullptr) {
    *options.salvage = [&, &run = **applied] {
      RunResult result = {.findings = core.findings(), .log = run.log()};
      core.AddCircumstances(result.findings.emplace_back());
      if (text.has_value()) result.trace = text->text();
      return result;
    };
  }

  // A setting, such as a small budget, can be a reason to fail too.
  const bool settings_to_blame = plan.settings.size() > own_.settings.size();
  RunResult result =
      RunCell(matrix_->scenario, *std::move(applied), settings_to_blame,
              plan.seed.value_or(world.seed), options);
  if (replay_.rules_must_fire) {
    // The matrix's own lines serve all its workloads, and need not fit each.
    const Plan binding = result.choices == 0 ? plan : WithOptional(own_, plan);
    AddFindings("unfired-rule", UnfiredRules(binding, result.log), result);
    AddFindings("unused-choices", result.unused_choices, result);
  }
  if (replay_.enforce_expectations) {
    AddFindings("unmet-expect", UnmetExpectations(plan, result.log), result);
  }
  if (text.has_value()) result.trace = text->text();
  return result;
}

}  // namespace faultline::faults
