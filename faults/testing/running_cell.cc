#include "faults/testing/running_cell.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "faults/search/catalog.h"
#include "faults/testing/chooser.h"
#include "faults/testing/fallible_platform.h"
#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"
#include "transport/verbs/verb_list.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/world/core.h"
#include "verbs_sim/world/thread_guard.h"

namespace faultline::faults {
namespace {

class RunningCell;
thread_local RunningCell* running_cell = nullptr;

// Calls a function before each verb.
class CheckingVerbs final : public Verbs {
 public:
  CheckingVerbs(Verbs& below, std::function<void()> check)
      : below_(below), check_(std::move(check)) {}

#define FAULTLINE_CHECK_FIRST(Method, name, family, convention, Result, \
                              params, args)                             \
  Result Method params override {                                       \
    check_();                                                           \
    return below_.Method args;                                          \
  }
  FAULTLINE_VERB_LIST(FAULTLINE_CHECK_FIRST)
#undef FAULTLINE_CHECK_FIRST

 private:
  Verbs& below_;
  const std::function<void()> check_;
};

// While it lives, GoogleTest's failures go to a function and fail no test.
class FailureCatcher final
    : public ::testing::ScopedFakeTestPartResultReporter {
 public:
  explicit FailureCatcher(std::function<void(sim::Finding)> report)
      : ScopedFakeTestPartResultReporter(INTERCEPT_ONLY_CURRENT_THREAD,
                                         nullptr),
        report_(std::move(report)) {}

  void ReportTestPartResult(const ::testing::TestPartResult& part) override {
    if (!part.failed()) return;
    const std::string location =
        absl::StrCat(part.file_name() != nullptr ? part.file_name() : "unknown",
                     ":", part.line_number());
    const std::string text(absl::StripAsciiWhitespace(part.summary()));
    // A failure with no line, such as a mock's, has only its text.
    report_({.message = absl::StrCat(location, ": ", text),
             .check = "googletest",
             .location = location,
             .label = part.line_number() < 0 ? text : ""});
  }

 private:
  const std::function<void(sim::Finding)> report_;
};

class RunningCell final : public Cell {
 public:
  RunningCell(std::unique_ptr<AppliedPlan> applied, uint64_t seed,
              ChoiceLog* choice_log)
      : chooser_(applied->world(), applied->injector().plan(), seed,
                 choice_log),
        applied_(std::move(applied)),
        world_(applied_->world()) {}

  Chooser& chooser() { return chooser_; }

  RunResult Run(const std::function<void(sim::World&, Cell&)>& scenario,
                bool may_fail_unprovoked, bool past_findings) {
    const FailureCatcher catcher(
        [this](sim::Finding finding) { Report(std::move(finding)); });
    const sim::ThreadGuard guard(CoreOf(world_));
    scenario(world_, *this);
    bool ended = JoinWithRestarts();
    if (ended && !after_faults_.empty()) {
      StopFaults();
      for (auto& [host, body] : after_faults_) {
        if (!world_.host(host).crashed()) world_.Run(host, std::move(body));
      }
      ended = world_.Join();
    }
    if (ended) CheckInvariants();
    world_.Finish();
    for (const sim::Host* host : world_.hosts()) {
      if (!HasPostponedTasks(*host)) continue;
      FailedCleanly(absl::StrCat("a task of ", host->name(),
                                 " never ran: its host had crashed or been "
                                 "killed, and was not restarted"));
    }
    if (world_.findings().empty() || (past_findings && ended)) {
      CheckRecovery(may_fail_unprovoked);
    }
    RunResult result = {.findings = world_.findings(),
                        .clean_failure = clean_failure_,
                        .log = applied_->log(),
                        .choices = chooser_.made(),
                        .unused_choices = chooser_.UnusedChoices()};
    ReleaseKept(ended);
    return result;
  }

  bool Point(absl::string_view name) {
    sim::Host* host = world_.current_host();
    return host != nullptr && applied_->Point(*host, name);
  }

  void FailedCleanly(absl::string_view why) override {
    if (!clean_failure_.empty()) return;
    clean_failure_ = why.empty() ? "no reason was given" : std::string(why);
  }

  void MustRecoverFrom(std::function<bool(const Rule&)> predicate) override {
    recoverable_.push_back(std::move(predicate));
  }

  std::vector<const Rule*> Fired() override {
    std::vector<const Rule*> fired = applied_->injector().FiredRules();
    std::erase_if(fired, [](const Rule* rule) { return !KindOf(*rule); });
    return fired;
  }

  void Invariant(absl::string_view name, std::function<bool()> holds) override {
    if (invariants_.empty()) {
      world_.AddLayer([this](sim::Host&, Verbs& below) {
        return std::make_unique<CheckingVerbs>(below,
                                               [this] { CheckInvariants(); });
      });
    }
    invariants_.push_back({std::string(name), std::move(holds)});
  }

  Backend FallibleBackend(sim::Host& host) override {
    platforms_.push_back(NewFalliblePlatform(host.platform()));
    return {&host.verbs(), platforms_.back().get()};
  }

  void AfterFaults(absl::string_view host,
                   std::function<void(sim::Host&)> body) override {
    after_faults_.emplace_back(std::string(host), std::move(body));
  }

  void StopFaults() override { applied_->StopFaults(); }

 private:
  struct NamedInvariant {
    std::string name;
    std::function<bool()> holds;  // Null once it has been reported.
  };

  void Keep(std::shared_ptr<void> object) override {
    kept_.push_back(std::move(object));
  }

  // A host that is about to come back has more to do.
  bool JoinWithRestarts() {
    while (world_.Join()) {
      if (!applied_->RestartIsDue() ||
          std::ranges::none_of(world_.hosts(), &sim::Host::crashed)) {
        return true;
      }
      world_.Await([this] { return !applied_->RestartIsDue(); }, "a restart");
    }
    return false;
  }

  void Report(sim::Finding finding) {
    if (finding.check == "googletest") {
      CoreOf(world_).AddCallersStack(finding, "failed at",
                                     sim::FindingStack::Use::kShown);
    }
    if (const auto* host = world_.current_host()) finding.host = host->name();
    world_.Report(std::move(finding));
  }

  void CheckInvariants() {
    const int saved_errno = errno;
    for (NamedInvariant& invariant : invariants_) {
      if (!invariant.holds || invariant.holds()) continue;
      invariant.holds = nullptr;
      Report({.message = absl::StrCat("\"", invariant.name, "\" does not hold"),
              .check = "named-invariant",
              .label = invariant.name});
    }
    errno = saved_errno;
  }

  void CheckRecovery(bool may_fail_unprovoked) {
    if (clean_failure_.empty() || may_fail_unprovoked) return;
    const std::vector<const Rule*> fired = Fired();
    for (const Rule* rule : fired) {
      if (std::none_of(recoverable_.begin(), recoverable_.end(),
                       [&](const auto& covers) { return covers(*rule); })) {
        return;
      }
    }
    Report({.message = absl::StrCat(
                fired.empty() ? "the job failed with no fault to blame"
                              : "the job failed under faults that it "
                                "must recover from",
                "\n  ", clean_failure_),
            .check = fired.empty() ? "unprovoked-failure" : "must-recover",
            .label = clean_failure_});
  }

  // A task that never ended may have left its state half changed, which no
  // destructor expects. Such state is never destroyed, as its stack is not.
  void ReleaseKept(bool tasks_ended) {
    invariants_.clear();
    const bool abandoned = !tasks_ended || HasStoppedAHost(world_);
    static auto* const never_destroyed = new std::vector<std::shared_ptr<void>>;
    for (; !kept_.empty(); kept_.pop_back()) {
      if (abandoned) never_destroyed->push_back(kept_.back());
    }
  }

  Chooser chooser_;
  std::string clean_failure_;
  std::vector<std::function<bool(const Rule&)>> recoverable_;
  std::vector<NamedInvariant> invariants_;
  std::vector<std::pair<std::string, std::function<void(sim::Host&)>>>
      after_faults_;
  std::vector<std::unique_ptr<Platform>> platforms_;
  std::vector<std::shared_ptr<void>> kept_;
  // Last, so that whatever the world runs as it ends finds the rest in place.
  const std::unique_ptr<AppliedPlan> applied_;
  sim::World& world_;
};

}  // namespace

Cell* Cell::Current() { return running_cell; }

// What the world owns may still choose as it is destroyed, after the cell.
uint32_t Cell::Choose(uint32_t count) {
  return running_cell == this ? running_cell->chooser().Choose(count) : 0;
}

void Cell::Repeat(uint32_t most, const std::function<void()>& step) {
  if (running_cell == this) running_cell->chooser().Repeat(most, step);
}

bool FaultPoint(absl::string_view name) {
  return running_cell != nullptr && running_cell->Point(name);
}

RunResult RunCell(const std::function<void(sim::World&, Cell&)>& scenario,
                  std::unique_ptr<AppliedPlan> applied,
                  bool may_fail_unprovoked, uint64_t seed,
                  const RunOptions& options) {
  RunningCell cell(std::move(applied), seed, options.choice_log);
  assert(running_cell == nullptr);
  running_cell = &cell;
  RunResult result =
      cell.Run(scenario, may_fail_unprovoked, options.past_findings);
  running_cell = nullptr;
  if (options.salvage != nullptr) *options.salvage = nullptr;
  return result;
}

}  // namespace faultline::faults
