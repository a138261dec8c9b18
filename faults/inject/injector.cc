#include "faults/inject/injector.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cassert>
#include <cerrno>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "faults/inject/matching.h"
#include "faults/inject/site_counter.h"
#include "faults/inject/stalls.h"
#include "faults/plan/actions.h"
#include "faults/plan/format.h"

namespace faultline::faults {
namespace {

constexpr size_t kStages = static_cast<size_t>(FaultStage::kTime) + 1;
static_assert(kStages <= 32, "Injector::stages_ has a bit for each");

std::string ObjectOf(const Occurrence& occurrence) {
  if (occurrence.qp != kAny) return absl::StrCat("qp", occurrence.qp);
  if (occurrence.cq != kAny) return absl::StrCat("cq", occurrence.cq);
  if (occurrence.mr != kAny) return absl::StrCat("mr", occurrence.mr);
  return "";
}

bool Meets(const Effect& expected, Action outcome, int code) {
  if (expected.action == Action::kStatus && outcome == Action::kPass) {
    return expected.status == IBV_WC_SUCCESS;
  }
  if (expected.action != outcome) return false;
  return outcome == Action::kPass ||
         code == (outcome == Action::kErrno ? expected.error : expected.status);
}

}  // namespace

class Injector::Impl {
 public:
  // One rule's count of its matches in one party.
  struct Counter {
    size_t rule;
    uint64_t stream;
    uint64_t matches = 0;
  };
  using CountersByStage = std::array<std::vector<Counter>, kStages>;

  struct PartyState {
    PartyName name;
    CountersByStage faults;
    CountersByStage expectations;
    SiteCounter sites;
    SiteTotals totals;
  };

  Impl(Plan given_plan, InjectorOptions given_options)
      : plan(std::move(given_plan)), options(std::move(given_options)) {
    log.hits.resize(plan.rules.size());
    if (options.clock) return;
    options.clock = [start = std::chrono::steady_clock::now()] {
      return absl::FromChrono(std::chrono::steady_clock::now() - start);
    };
  }

  // Whether this injector, and not the other side of `faultline run`, sees it.
  bool Sees(FaultStage stage) const {
    return options.target != Target::kRunner ||
           IsClientStage(stage) == options.client;
  }

  // The methods from here to Announce need `mutex`.

  PartyState& StateOf(Party party) {
    assert(static_cast<size_t>(party) < parties.size());
    return parties[static_cast<size_t>(party)];
  }

  std::optional<absl::Duration> TimeOf(const Moment& moment) const {
    if (moment.name.empty()) return moment.offset;
    const auto found = moments.find(moment.name);
    if (found == moments.end()) return std::nullopt;
    return found->second + moment.offset;
  }

  bool Matches(const Rule& rule, const Occurrence& occurrence,
               absl::Duration now) const {
    if (!Covers(rule.where, occurrence.where) ||
        !Selects(rule.select, occurrence)) {
      return false;
    }
    if (!rule.select.after) return true;
    const std::optional<absl::Duration> start = TimeOf(*rule.select.after);
    // Two threads read the clock and take the lock in either order, so a moment
    // with no offset is not compared with the time.
    return start &&
           (now >= *start || rule.select.after->offset == absl::ZeroDuration());
  }

  // Counts the occurrence for every rule, and returns the first that is due.
  const Counter* FirstDue(PartyState& party, const Occurrence& occurrence,
                          absl::Duration now) const {
    const Counter* winner = nullptr;
    for (Counter& counter : party.faults[Bit(occurrence.stage)]) {
      const Rule& rule = plan.rules[counter.rule];
      if (!Matches(rule, occurrence, now)) continue;
      ++counter.matches;
      if (winner == nullptr &&
          IsDue(rule.schedule, counter.matches, counter.stream) &&
          !(occurrence.failed &&
            InfoOf(rule.effect.action).needs_good_completion)) {
        winner = &counter;
      }
    }
    return winner;
  }

  bool HasRoomForSite() {
    if (log.sites.size() < options.max_sites) return true;
    ++log.sites_omitted;
    return false;
  }

  void Log(Firing& firing) {
    assert(firing.rule < plan.rules.size());
    firing.sites_before = log.sites.size();
    ++log.hits[firing.rule];
    if (log.firings.size() < FaultLog::kMaxFirings) {
      log.firings.push_back(firing);
    }
    const std::string& name = plan.rules[firing.rule].name;
    if (!name.empty()) moments.emplace(name, firing.time);
  }

  // Tells the trace and the observer, either of which may not return.
  void Announce(const Firing& firing, Where where) const {
    if (options.trace != nullptr) Trace(firing, where);
    if (options.observer != nullptr) options.observer->OnFiring(firing);
  }

  void Trace(const Firing& firing, Where where) const {
    const std::string rule = FormatRule(plan.rules[firing.rule]);
    const std::string verb = FormatWhere(where);
    const std::string object = absl::StrCat(firing.host, "/", firing.object);
    std::vector<TraceField> fields = {{"rule", absl::string_view(rule)}};
    if (where.is_call()) fields.push_back({"verb", absl::string_view(verb)});
    if (!firing.object.empty()) {
      fields.push_back({"object", absl::string_view(object)});
    }
    if (firing.match != 0) {
      fields.push_back({"match", static_cast<int64_t>(firing.match)});
    }
    options.trace->Write({.time_ns = absl::ToInt64Nanoseconds(firing.time),
                          .host = firing.host,
                          .kind = "fault",
                          .fields = fields});
  }

  // Kept here because a task that hangs for good is never unwound.
  absl::string_view PurposeOf(const Rule& rule) {
    std::string purpose =
        absl::StrCat("the end of the injected fault '", FormatRule(rule), "'");
    const std::lock_guard lock(mutex);
    return purposes.emplace(&rule, std::move(purpose)).first->second;
  }

  const Plan plan;
  const bool expects =
      std::any_of(plan.rules.begin(), plan.rules.end(),
                  [](const Rule& rule) { return rule.expect; });
  InjectorOptions options;
  std::atomic<bool> stopped = false;
  Stalls stalls;

  mutable std::mutex mutex;
  std::deque<PartyState> parties;
  std::map<std::tuple<std::string, int>, Party> parties_by_name;
  std::map<std::string, absl::Duration> moments;
  std::map<const Rule*, std::string> purposes;
  FaultLog log;
};

absl::StatusOr<std::unique_ptr<Injector>> Injector::Create(
    Plan plan, InjectorOptions options) {
  if (absl::Status status = CheckPlan(plan, options.target); !status.ok()) {
    return status;
  }
  return std::unique_ptr<Injector>(new Injector(
      std::make_unique<Impl>(std::move(plan), std::move(options))));
}

Injector::Injector(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {
  const bool all = impl_->options.log_sites || impl_->options.total_sites;
  for (size_t stage = 0; all && stage < kStages; ++stage) {
    if (impl_->Sees(static_cast<FaultStage>(stage))) stages_ |= 1U << stage;
  }
  for (const VerbInfo& info : kAllVerbs) {
    if (Wants(FaultStage::kCall) && CanFail(info.verb)) {
      verbs_.set(Bit(info.verb));
    }
  }
  for (const Rule& rule : plan().rules) {
    const FaultStage stage = StageOf(rule, target());
    if (!impl_->Sees(stage)) continue;
    stages_ |= 1U << Bit(stage);
    if (rule.where.noun != Noun::kVerb) continue;
    for (const VerbInfo& info : kAllVerbs) {
      if (Covers(rule.where, info.verb)) verbs_.set(Bit(info.verb));
    }
  }
}

Injector::~Injector() = default;

const Plan& Injector::plan() const { return impl_->plan; }
Target Injector::target() const { return impl_->options.target; }
absl::Duration Injector::Now() const { return impl_->options.clock(); }
bool Injector::stopped() const { return impl_->stopped; }

Party Injector::AddParty(const PartyName& name) {
  const std::lock_guard lock(impl_->mutex);
  const auto [entry, is_new] = impl_->parties_by_name.try_emplace(
      {name.host, name.process}, static_cast<Party>(impl_->parties.size()));
  if (!is_new) return entry->second;
  Impl::PartyState& party = impl_->parties.emplace_back();
  party.name = name;
  const uint64_t stream =
      MixInto(MixInto(plan().seed.value_or(impl_->options.seed), name.host),
              name.process);
  for (size_t i = 0; i < plan().rules.size(); ++i) {
    const Rule& rule = plan().rules[i];
    const FaultStage stage = StageOf(rule, target());
    if (!impl_->Sees(stage) || !SelectsParty(rule.select, name)) continue;
    (rule.expect ? party.expectations : party.faults)[Bit(stage)].push_back(
        {.rule = i, .stream = MixInto(stream, i)});
  }
  return entry->second;
}

const Rule* Injector::Match(Party party, const Occurrence& occurrence) {
  if (!Wants(occurrence.stage) || stopped()) return nullptr;
  const absl::Duration now = Now();
  InjectorObserver* observer = impl_->options.observer;
  std::unique_lock lock(impl_->mutex);
  Impl::PartyState& state = impl_->StateOf(party);
  if (impl_->options.total_sites) state.totals.Add(state.name, occurrence);
  const Site* site = nullptr;
  if (impl_->options.log_sites && impl_->HasRoomForSite()) {
    impl_->log.sites.push_back(state.sites.Count(state.name, occurrence));
    impl_->log.sites.back().time = now;
    site = &impl_->log.sites.back();
  }
  std::optional<Firing> firing;
  if (const Impl::Counter* due = impl_->FirstDue(state, occurrence, now)) {
    firing = {.rule = due->rule,
              .host = state.name.host,
              .process = state.name.process,
              .match = due->matches,
              .time = now,
              .object = ObjectOf(occurrence)};
    impl_->Log(*firing);
  }
  if (site != nullptr && observer != nullptr) {
    const Site copy = *site;
    lock.unlock();
    observer->OnSite(copy);
  } else {
    lock.unlock();
  }
  if (!firing) return nullptr;
  impl_->Announce(*firing, occurrence.where);
  return &plan().rules[firing->rule];
}

const Rule* Injector::MatchSent(Party party, const Occurrence& occurrence) {
  const Rule* rule = Match(party, occurrence);
  Observe(party, occurrence, Action::kPass);
  return rule;
}

void Injector::Observe(Party party, const Occurrence& occurrence,
                       Action outcome, int code) {
  if (!impl_->expects || !Wants(occurrence.stage)) return;
  const absl::Duration now = Now();
  std::vector<size_t> newly_met;
  std::unique_lock lock(impl_->mutex);
  for (Impl::Counter& counter :
       impl_->StateOf(party).expectations[Bit(occurrence.stage)]) {
    const Rule& rule = plan().rules[counter.rule];
    if (impl_->Matches(rule, occurrence, now) &&
        IsDue(rule.schedule, ++counter.matches, counter.stream) &&
        Meets(rule.effect, outcome, code) &&
        impl_->log.hits[counter.rule]++ == 0) {
      newly_met.push_back(counter.rule);
    }
  }
  lock.unlock();
  if (impl_->options.observer == nullptr) return;
  for (const size_t rule : newly_met) impl_->options.observer->OnMet(rule);
}

bool Injector::RefusesForGood(Party party, const Occurrence& call) const {
  if (stopped()) return false;
  const absl::Duration now = Now();
  const std::lock_guard lock(impl_->mutex);
  for (const Impl::Counter& counter :
       impl_->StateOf(party).faults[Bit(FaultStage::kCall)]) {
    const Rule& rule = plan().rules[counter.rule];
    if (!impl_->Matches(rule, call, now) || !rule.schedule.is_permanent() ||
        !IsDue(rule.schedule, counter.matches + 1, counter.stream)) {
      continue;
    }
    return rule.effect.action == Action::kHang ||
           (rule.effect.error != 0 && !rule.effect.gone);
  }
  return false;
}

static_assert(HandlesAll(FaultStage::kPoint,
                         {Action::kFail, Action::kDelay, Action::kHang}));
bool Injector::Point(Party party, Platform& platform, absl::string_view name) {
  const Occurrence point = {
      .stage = FaultStage::kPoint, .where = Noun::kPoint, .name = name};
  const Rule* rule = MatchSent(party, point);
  return rule != nullptr &&
         (Stall(*rule, platform) != 0 || rule->effect.action == Action::kFail);
}

static_assert(HandlesAll(FaultStage::kCall, {Action::kErrno, Action::kDelay,
                                             Action::kHang, Action::kIgnore}));
std::optional<int> Injector::CarryOutOnCall(const Rule& rule,
                                            Platform& platform) {
  const int error = Stall(rule, platform);
  if (error == 0 && rule.effect.action != Action::kIgnore) return std::nullopt;
  return error;
}

int Injector::Stall(const Rule& rule, Platform& platform) {
  const Effect& effect = rule.effect;
  if (effect.action == Action::kDelay) {
    impl_->stalls.Wait(platform, effect.delay, impl_->PurposeOf(rule));
  } else if (effect.action == Action::kHang) {
    do {
      impl_->stalls.Wait(platform, absl::InfiniteDuration(),
                         impl_->PurposeOf(rule));
    } while (!stopped() && target() != Target::kSimulator);
    if (!stopped()) return EDEADLK;
  }
  return effect.error;
}

bool Injector::HasPassed(const Moment& moment) const {
  const absl::Duration now = Now();
  const std::lock_guard lock(impl_->mutex);
  const std::optional<absl::Duration> time = impl_->TimeOf(moment);
  return time && *time <= now;
}

void Injector::AddSite(Site site) {
  if (impl_->options.observer != nullptr) impl_->options.observer->OnSite(site);
  const std::lock_guard lock(impl_->mutex);
  if (impl_->HasRoomForSite()) impl_->log.sites.push_back(std::move(site));
}

void Injector::AddFiring(Firing firing) {
  if (firing.rule >= plan().rules.size()) return;
  std::unique_lock lock(impl_->mutex);
  impl_->Log(firing);
  lock.unlock();
  if (impl_->options.observer != nullptr) {
    impl_->options.observer->OnFiring(firing);
  }
}

void Injector::AddMet(size_t rule) {
  if (rule >= plan().rules.size()) return;
  std::unique_lock lock(impl_->mutex);
  const bool first = impl_->log.hits[rule]++ == 0;
  lock.unlock();
  if (first && impl_->options.observer != nullptr) {
    impl_->options.observer->OnMet(rule);
  }
}

void Injector::MarkMoment(size_t rule, absl::Duration time) {
  if (rule >= plan().rules.size() || plan().rules[rule].name.empty()) return;
  const std::lock_guard lock(impl_->mutex);
  impl_->moments.emplace(plan().rules[rule].name, time);
}

void Injector::FireTimed(size_t rule, absl::string_view host) {
  assert(plan().rules[rule].where == Noun::kAt);
  Firing firing;
  firing.rule = rule;
  firing.host = std::string(host);
  firing.time = Now();
  std::unique_lock lock(impl_->mutex);
  impl_->Log(firing);
  lock.unlock();
  impl_->Announce(firing, Noun::kAt);
}

void Injector::Stop() {
  impl_->stopped = true;
  impl_->stalls.ReleaseAll();
}

std::vector<uint64_t> Injector::hits() const {
  const std::lock_guard lock(impl_->mutex);
  return impl_->log.hits;
}

FaultLog Injector::log() const {
  const std::lock_guard lock(impl_->mutex);
  FaultLog log = impl_->log;
  log.matches.resize(plan().rules.size());
  for (size_t i = 0; i < plan().rules.size(); ++i) {
    if (impl_->Sees(StageOf(plan().rules[i], target()))) log.matches[i] = 0;
  }
  for (const Impl::PartyState& party : impl_->parties) {
    const std::vector<SiteTotal>& totals = party.totals.totals();
    log.site_totals.insert(log.site_totals.end(), totals.begin(), totals.end());
    for (const std::vector<Impl::Counter>& counters : party.faults) {
      for (const Impl::Counter& counter : counters) {
        log.matches[counter.rule] =
            std::max(*log.matches[counter.rule], counter.matches);
      }
    }
  }
  return log;
}

}  // namespace faultline::faults
