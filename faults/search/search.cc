#include "faults/search/search.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "faults/plan/format.h"
#include "faults/plan/parse.h"
#include "faults/search/cell_runner.h"
#include "faults/search/failures.h"
#include "faults/search/random_plans.h"
#include "faults/search/shrink.h"
#include "faults/search/site_table.h"
#include "faults/search/sites.h"
#include "faults/search/sweep.h"
#include "stacks/stack_table.h"

namespace faultline::faults {
namespace {

// Random runs go in batches that grow to take about this long, up to this size.
constexpr absl::Duration kBatchTime = absl::Seconds(2);
constexpr size_t kFirstBatch = 256;
constexpr size_t kLargestBatch = 65536;
// Workloads cost more. Outside a soak their batches have one size, since that
// decides the order in which cells are counted.
constexpr size_t kFirstWorkloadsOfSoak = 16;
constexpr size_t kWorkloadBatch = 1024;
// Once there is a failure, one part in this many of a budget is for shrinking.
constexpr int kShrinkingShare = 6;

class Searcher {
 public:
  Searcher(Subject& subject, const SearchOptions& options)
      : options_(options), runner_(subject, options), index_(options) {}

  absl::StatusOr<SearchResult> Run() && {
    const absl::Time start = absl::Now();
    const bool passes = RunWithoutFaults();
    runner_.SetDeadline(start + options_.budget,
                        options_.budget / kShrinkingShare);
    if (passes) {
      if (options_.move_base_rules) RunPositions();
      RunSingles();
      RunWithBystandersHeld();
      RunPausePairs();
      if (options_.depth >= 2 || (WantsRandomRuns() && !generates_)) {
        FollowFirstFaults();
      }
      if (options_.depth >= 2) RunPairs();
      if (WantsRandomRuns() && !generates_) RunRandomFaults();
    }
    if (WantsRandomRuns() && generates_) RunWorkloads();
    if (!status_.ok()) return status_;
    std::move(table_).Finish(index_, result_);
    result_.resumed = runner_.resumed();
    runner_.SetDeadline(start + options_.budget);
    runner_.BeginPhase("shrinking", 0);
    status_ = std::move(failures_).Finish(runner_, options_, result_);
    if (!status_.ok()) return status_;
    result_.elapsed = absl::Now() - start;
    return std::move(result_);
  }

 private:
  bool soaking() const { return options_.soak > absl::ZeroDuration(); }
  bool WantsRandomRuns() const { return options_.seeds > 0 || soaking(); }

  // This shard's part of `count` things that are dealt out in turn.
  uint64_t ShareOf(uint64_t count) const {
    const auto shards = static_cast<uint64_t>(options_.shards);
    return (count + shards - 1 - static_cast<uint64_t>(options_.shard)) /
           shards;
  }
  uint64_t Dealt(uint64_t index) const {
    return index * static_cast<uint64_t>(options_.shards) +
           static_cast<uint64_t>(options_.shard);
  }

  Quota QuotaOf(size_t cells) const { return {cells, options_.sample_seed}; }

  Plan PlanWith(absl::Span<const SiteFault> site_faults) const {
    Plan plan = options_.base;
    for (const SiteFault& site_fault : site_faults) site_fault.AddTo(plan);
    return plan;
  }

  // Empty after an error, so that each later phase has nothing to do.
  std::vector<CellResult> RunBatch(const CellBatch& batch, PlanMaker plan_of) {
    if (!status_.ok() || batch.cells == 0) return {};
    auto results = runner_.Run(batch, plan_of);
    status_ = results.status();
    if (!results.ok()) return {};
    result_.out_of_time |= results->size() < batch.cells;
    for (const CellResult& cell : *results) {
      result_.too_many_sites |= cell.sites.too_many;
    }
    return *std::move(results);
  }

  // Takes the findings out of the results, and numbers each one's failure.
  std::vector<CellResult> RunAndCount(CellBatch batch, PlanMaker plan_of,
                                      OutcomeCounts& counts) {
    batch.explores = true;
    const uint64_t resumed_before = runner_.resumed();
    std::vector<CellResult> results = RunBatch(batch, plan_of);
    std::vector<size_t> to_repeat;
    for (size_t index = 0; index < results.size(); ++index) {
      CellResult& cell = results[index];
      counts.Add(cell.outcome);
      CountKnown(cell);
      for (size_t kind = 0; kind < cell.fired.size(); ++kind) {
        result_.fired[kind] += cell.fired[kind];
      }
      if (cell.outcome == CellOutcome::kFinding) {
        cell.failure = failures_.Add(plan_of(index), std::move(cell.findings),
                                     /*shrinkable=*/true, cell.choices);
      } else if (options_.repeat_every != 0 &&
                 cell.outcome != CellOutcome::kKnown &&
                 ++passed_ % options_.repeat_every == 0) {
        to_repeat.push_back(index);
      }
    }
    if (!runner_.OutOfTime() && runner_.resumed() == resumed_before) {
      Repeat(to_repeat.size(), [&](size_t i) { return plan_of(to_repeat[i]); });
    }
    return results;
  }

  void CountKnown(const CellResult& cell) {
    for (const size_t entry : cell.known) {
      ++result_.known[entry];
      ++options_.known->entries()[entry].cells;
    }
  }

  void Repeat(size_t cells, PlanMaker plan_of) {
    const SearchProgress progress = runner_.progress();
    runner_.BeginPhase("repeats", 2 * cells);
    // In one process, the second run of a plan sees what the first left behind.
    std::vector<CellResult> runs = RunBatch(
        {.cells = 2 * cells, .run = {.trace = true}, .one_worker = cells == 1},
        [&](size_t i) { return plan_of(i / 2); });
    for (size_t i = 0; i < runs.size() / 2; ++i) {
      ++result_.repeated;
      if (auto finding = CompareTraces(runs[2 * i].trace, runs[2 * i + 1].trace,
                                       runs[2 * i].doubts)) {
        failures_.Add(plan_of(i), {*std::move(finding)}, /*shrinkable=*/false);
      }
    }
    runner_.progress() = progress;
  }

  // Whether there is any point in going on.
  bool RunWithoutFaults() {
    const auto base = [&](size_t) { return options_.base; };
    runner_.BeginPhase("listing sites", 1);
    std::vector<CellResult> runs = RunBatch(
        {.cells = 1, .run = {.log_sites = true}, .log_choices = true}, base);
    if (runs.empty()) return false;
    CellResult& run = runs.front();
    generates_ = !run.workload.empty() && options_.base.choices.empty();
    CountKnown(run);
    for (const LikeSites& like : run.sites.groups) {
      result_.hosts.insert(like.site.rule.select.host);
      if (!like.site.program.empty())
        result_.programs.insert(like.site.program);
    }
    if (run.outcome == CellOutcome::kFailedCleanly && run.known.empty() &&
        run.fired == FiredCounts{}) {
      failures_.Add(options_.base,
                    {{.kind = sim::FindingKind::kInvariant,
                      .message = absl::StrCat("it fails with no fault: ",
                                              run.clean_failure),
                      .check = std::string(kUnprovokedCheck),
                      .label = run.clean_failure}},
                    /*shrinkable=*/false);
    } else if (run.outcome == CellOutcome::kFinding) {
      failures_.Add(options_.base, std::move(run.findings),
                    /*shrinkable=*/true, run.choices);
    }
    if (failures_.size() != 0) return false;
    if (options_.repeat_every != 0 && !run.timed_out) Repeat(1, base);
    first_sites_ = std::move(run.sites);
    if (!options_.journal.path.empty() && !soaking()) OpenJournal();
    return true;
  }

  // Its results hold only for the code that has just run.
  void OpenJournal() {
    JournalOptions options = options_.journal;
    absl::StrAppend(&options.settings, " ", options_.known != nullptr, " ",
                    options_.samples_per_site);
    for (const LikeSites& like : first_sites_.groups) {
      for (const stacks::Address& frame :
           stacks::ParseAddresses(like.addresses)) {
        options.files.emplace(frame.module);
      }
    }
    absl::StatusOr<Journal> journal = Journal::Open(options);
    status_.Update(journal.status());
    if (!journal.ok()) return;
    result_.journal_was_outdated = journal->was_outdated();
    runner_.UseJournal(*std::move(journal));
  }

  void RunPositions() {
    const std::vector<Rule>& rules = options_.base.rules;
    if (std::none_of(rules.begin(), rules.end(), IsMovable)) return;
    Plan unhit = options_.base;
    for (Rule& rule : unhit.rules) {
      if (IsMovable(rule)) rule.schedule = Schedule::Nth(Schedule::kNoEnd - 1);
    }
    const std::vector<CellResult> runs =
        RunBatch({.cells = 1, .run = {.log_sites = true}},
                 [&](size_t) { return unhit; });
    if (runs.empty()) return;
    const Selection<Position> all = ChoosePositions(
        options_.base, runs.front().sites, QuotaOf(options_.max_singles / 4));
    result_.positions.possible = ShareOf(all.possible);
    runner_.BeginPhase("positions", ShareOf(all.cells.size()));
    RunAndCount(
        {.cells = ShareOf(all.cells.size())},
        [&](size_t i) {
          const auto& [rule, nth] = all.cells[Dealt(i)];
          Plan plan = options_.base;
          plan.rules[rule].schedule = Schedule::Nth(nth);
          return plan;
        },
        result_.positions.counts);
  }

  void RunSingles() {
    const Selection<SiteFault> all =
        ChooseSingles(first_sites_, QuotaOf(options_.max_singles), index_);
    result_.singles.possible = ShareOf(all.possible);
    for (uint64_t i = 0; i < ShareOf(all.cells.size()); ++i) {
      singles_.push_back(all.cells[Dealt(i)]);
    }
    runner_.BeginPhase("single faults", singles_.size());
    const std::vector<CellResult> counted = RunAndCount(
        {.cells = singles_.size()},
        [&](size_t i) { return PlanWith({singles_[i]}); },
        result_.singles.counts);
    for (size_t i = 0; i < counted.size(); ++i) {
      table_.Record(singles_[i], counted[i], &SiteRow::singles);
      single_outcomes_.push_back(counted[i].outcome);
    }
    singles_.resize(counted.size());
  }

  void RunWithBystandersHeld() {
    if (std::ranges::none_of(first_sites_.groups, [](const LikeSites& like) {
          return like.site.stage == FaultStage::kStep;
        })) {
      return;
    }
    const auto cells = HoldBystanders(
        ChooseFirstFaults(singles_, single_outcomes_, QuotaOf(singles_.size())),
        first_sites_, index_);
    result_.held.possible = cells.size();
    runner_.BeginPhase("faults with other threads held", cells.size());
    RunAndCount(
        {.cells = cells.size()}, [&](size_t i) { return PlanWith(cells[i]); },
        result_.held.counts);
  }

  void RunPausePairs() {
    const std::vector<FaultPair> all = RandomPausePairs(
        first_sites_,
        QuotaOf(std::min<uint64_t>(options_.seeds, options_.max_singles)),
        index_);
    if (all.empty()) return;
    result_.pause_pairs.possible = ShareOf(all.size());
    runner_.BeginPhase("pairs of pauses", ShareOf(all.size()));
    RunAndCount(
        {.cells = ShareOf(all.size())},
        [&](size_t i) {
          Plan plan = options_.base;
          for (const SiteFault& pause :
               {all[Dealt(i)].first, all[Dealt(i)].second}) {
            pause.AddTo(plan);
            // Either pause may lead the other thread past its step.
            plan.rules.back().optional = true;
          }
          return plan;
        },
        result_.pause_pairs.counts);
  }

  // Lists the sites after some of the singles, and keeps one for each path.
  void FollowFirstFaults() {
    const uint64_t cells_to_come =
        (options_.depth >= 2 ? options_.max_pairs : 0) +
        (generates_ ? 0 : options_.seeds);
    const size_t budget = soaking() && !generates_
                              ? singles_.size()
                              : ShareOf(cells_to_come) / 6 + 1;
    const std::vector<SiteFault> followed =
        ChooseFirstFaults(singles_, single_outcomes_, QuotaOf(budget));
    runner_.BeginPhase("listing sites after faults", followed.size());
    std::vector<CellResult> runs =
        RunBatch({.cells = followed.size(),
                  .run = {.log_sites = true},
                  .explores = true},
                 [&](size_t i) { return PlanWith({followed[i]}); });
    std::set<std::pair<uint64_t, CellOutcome>> paths;
    for (size_t i = 0; i < runs.size(); ++i) {
      for (const LikeSites& like : runs[i].sites.groups) index_.Add(like);
      if (paths.emplace(runs[i].sites.path, runs[i].outcome).second) {
        first_faults_.push_back({followed[i], std::move(runs[i].sites)});
      }
    }
  }

  void RunPairs() {
    const Selection<FaultPair> pairs = ChoosePairs(
        first_faults_, QuotaOf(ShareOf(options_.max_pairs)), index_);
    result_.pairs.possible = pairs.possible;
    runner_.BeginPhase("pairs", pairs.cells.size());
    const std::vector<CellResult> counted = RunAndCount(
        {.cells = pairs.cells.size()},
        [&](size_t i) {
          return PlanWith({pairs.cells[i].first, pairs.cells[i].second});
        },
        result_.pairs.counts);
    for (size_t i = 0; i < counted.size(); ++i) {
      table_.Record(pairs.cells[i].second, counted[i], &SiteRow::pairs);
    }
  }

  // Hands `run` this shard's seeds, a batch at a time, until they or the soak's
  // time are used up.
  void ForEachSeedBatch(
      size_t batch, size_t largest_batch,
      absl::FunctionRef<void(const std::vector<uint64_t>&)> run) {
    const uint64_t total = soaking() ? UINT64_MAX : ShareOf(options_.seeds);
    const absl::Time end =
        soaking() ? absl::Now() + options_.soak : absl::InfiniteFuture();
    for (uint64_t done = 0; done < total && status_.ok();) {
      const absl::Time start = absl::Now();
      if (start >= end || result_.out_of_time) break;
      std::vector<uint64_t> seeds(std::min<uint64_t>(batch, total - done));
      for (uint64_t& seed : seeds) seed = options_.first_seed + Dealt(done++);
      run(seeds);
      if (absl::Now() - start < kBatchTime / 2) {
        batch = std::min(2 * batch, largest_batch);
      }
    }
    result_.workloads.possible = result_.workloads.counts.total();
    result_.random.possible = result_.random.counts.total();
  }

  void RunRandomFaults() {
    const FaultsByKind by_kind = SortByKind(index_);
    runner_.BeginPhase("random runs", soaking() ? 0 : ShareOf(options_.seeds));
    ForEachSeedBatch(kFirstBatch, kLargestBatch, [&](const auto& seeds) {
      RunAndCount(
          {.cells = seeds.size()},
          [&](size_t i) {
            const std::optional<Plan> order = RandomOrder(
                options_.base, seeds[i], first_sites_, first_faults_, index_);
            return order ? *order
                         : RandomPlan(options_.base, seeds[i], by_kind,
                                      first_faults_);
          },
          result_.random.counts);
    });
  }

  void RunWorkloads() {
    runner_.BeginPhase("runs of workloads",
                       soaking() ? 0 : 2 * ShareOf(options_.seeds));
    ForEachSeedBatch(soaking() ? kFirstWorkloadsOfSoak : kWorkloadBatch,
                     kWorkloadBatch, [&](const auto& seeds) {
                       const std::vector<Plan> plans = RunAndAddFaults(seeds);
                       RunAndCount(
                           {.cells = plans.size(), .needs_a_fault = true},
                           [&](size_t i) { return plans[i]; },
                           result_.random.counts);
                     });
  }

  // Runs the workload of each seed, and returns plans that add faults to those
  // that passed.
  std::vector<Plan> RunAndAddFaults(const std::vector<uint64_t>& seeds) {
    const auto workload = [&](size_t i) {
      Plan plan = options_.base;
      plan.seed = seeds[i];
      // Packets give the seed more to reorder.
      plan.settings.insert(plan.settings.begin(),
                           {.key = "whole_messages", .value = "off"});
      return plan;
    };
    const std::vector<CellResult> runs =
        RunAndCount({.cells = seeds.size(), .run = {.total_sites = true}},
                    workload, result_.workloads.counts);
    std::vector<Plan> plans;
    for (size_t i = 0; i < runs.size(); ++i) {
      const absl::StatusOr<Plan> added = ParsePlan(runs[i].random_faults);
      status_.Update(added.status());
      if (!added.ok() || added->rules.empty()) continue;
      std::vector<Rule>& rules = plans.emplace_back(workload(i)).rules;
      rules.insert(rules.end(), added->rules.begin(), added->rules.end());
    }
    return plans;
  }

  const SearchOptions& options_;
  CellRunner runner_;
  SiteIndex index_;
  FailureGroups failures_;
  absl::Status status_;
  SearchResult result_;
  bool generates_ = false;  // Each seed gives the subject another workload.
  uint64_t passed_ = 0;
  SiteListing first_sites_;
  std::vector<SiteFault> singles_;
  std::vector<CellOutcome> single_outcomes_;
  std::vector<FirstFault> first_faults_;
  SiteTable table_;
};

}  // namespace

absl::StatusOr<SearchResult> Search(Subject& subject,
                                    const SearchOptions& options) {
  if (options.depth < 1 || options.depth > 2) {
    return absl::InvalidArgumentError(
        absl::StrCat("depth must be 1 or 2, not ", options.depth));
  }
  if (options.shard < 0 || options.shard >= options.shards) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no shard ", options.shard, " of ", options.shards));
  }
  absl::StatusOr<SearchResult> result = Searcher(subject, options).Run();
  if (options.progress) options.progress({});
  return result;
}

absl::StatusOr<std::optional<Failure>> Shrink(Subject& subject,
                                              const Plan& plan,
                                              const SearchOptions& options) {
  const SearchOptions plain = {.workers = options.workers,
                               .progress = options.progress};
  CellRunner runner(subject, plain);
  runner.BeginPhase("shrinking", 0);
  auto failure = ShrinkPlan(runner, plan, plain.base, options);
  if (failure.ok() && failure->has_value()) {
    const absl::Status counted =
        CountReplays(runner, options.replays, **failure);
    if (!counted.ok()) failure = counted;
  }
  if (options.progress) options.progress({});
  return failure;
}

}  // namespace faultline::faults
