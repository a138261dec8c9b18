#include "tools/runner/simulation.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "faults/plan/actions.h"
#include "faults/plan/format.h"
#include "tools/dropin/reports.h"
#include "tools/dropin/site_report.h"
#include "tools/runner/process_tree.h"
#include "transport/verbs/verb_traits.h"
#include "verbs_sim/cm/protocol.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/world/core.h"

namespace faultline::runner {
namespace {

using sim::remote::ClientMailbox;
using sim::remote::FromWord;
using sim::remote::Service;
using sim::remote::Session;

// What is due this soon is done now: a sleep would take longer.
constexpr sim::Nanos kLookAhead = 50 * sim::kMicrosecond;
// Retries that never end, such as those for a missing receive, stop here.
constexpr int kMaxSkippedEvents = 50'000;
constexpr size_t kMaxHostName = 64;

bool IsHostName(const std::string& name) {
  return !name.empty() && name.size() <= kMaxHostName && name[0] != '.' &&
         std::all_of(name.begin(), name.end(), [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
         });
}

bool ChangesSomething(const ClientMailbox& mailbox) {
  if (mailbox.service != Service::kVerbs) return true;
  const Verb family = InfoOf(static_cast<Verb>(mailbox.code)).family;
  return internal::TraitsOf(family).role != internal::VerbRole::kQuery &&
         family != Verb::kReqNotifyCq && family != Verb::kPollCq;
}

std::string TextIn(const stacks::AddressText& text) {
  return {text.data(), strnlen(text.data(), text.size())};
}

}  // namespace

absl::Status Simulation::Start() {
  auto server = sim::remote::Server::Create(directory_.path(), *this);
  if (!server.ok()) return server.status();
  server_ = *std::move(server);
  FindAwaitedMoments();
  // On hardware the world stays empty, and only keeps the log and findings.
  auto applied = faults::AppliedPlan::Create(
      request_.plan,
      {.time_limit = absl::InfiniteDuration(),
       .check_leaks = request_.leaks,
       .trace = request_.trace,
       .real_descriptors = false,
       .capture_stacks = true,
       .external_clock = !request_.deterministic},
      {.target = faults::Target::kRunner,
       .log_sites = request_.log_sites,
       .observer = this,
       .finds_process = [this](auto& rule, auto& host) {
         return FindsProcess(rule, host);
       }});
  if (!applied.ok()) return applied.status();
  applied_ = *std::move(applied);
  verbs_.emplace(world(), server_->shared());
  view_.emplace(world(), directory_);
  // In a deterministic run, a process says when it is about to look.
  if (!request_.deterministic) view_->Open();
  server_->shared().deterministic = request_.deterministic;
  // Otherwise this may be a benchmark.
  server_->shared().wants_stacks_of_posts =
      request_.deterministic || request_.cell || !request_.plan.rules.empty();
  CoreOf(world()).SetRemoteCaller(
      [this](bool urgent) { return StackOfCaller(urgent); });
  if (request_.cell) CoreOf(world()).DeferSymbols();
  absl::Status status =
      directory_.Write(dropin::kPlanFile, faults::FormatPlan(request_.plan));
  // Packets give the seed more to reorder, and a thread that watches its memory
  // more to see.
  if (request_.deterministic) {
    status.Update(FabricOf(world()).Set("whole_messages", "off", "", ""));
  }
  status.Update(ShowHost(sim::remote::kDefaultHost));
  return status;
}

void Simulation::FindAwaitedMoments() {
  for (const faults::Rule& rule : request_.plan.rules) {
    if (!IsClientStage(StageOf(rule, faults::Target::kRunner))) continue;
    for (const auto& moment : {rule.select.after, rule.select.until,
                               std::optional(rule.effect.until)}) {
      if (moment && !moment->name.empty())
        awaited_moments_.insert(moment->name);
    }
  }
}

absl::Status Simulation::ShowHost(const std::string& name) {
  return request_.hardware ? absl::OkStatus() : view_->Add(name);
}

// ---- Time.

absl::Duration Simulation::Now() const {
  return absl::Nanoseconds(sim::remote::MonotonicNanos() -
                           server_->shared().epoch_ns);
}

void Simulation::CatchUp() {
  if (request_.deterministic) return;
  if (const absl::Duration now = Now(); now > world().now())
    world().RunUntil(now);
}

uint64_t Simulation::progress() const { return calls_ + verbs_->deliveries(); }

void Simulation::Settle() {
  for (const auto& session : server_->sessions()) {
    verbs_->NoteUnmapped(*session);
  }
  const sim::Scheduler& scheduler = CoreOf(world()).scheduler();
  const sim::Nanos horizon = absl::ToInt64Nanoseconds(Now()) + kLookAhead;
  while (scheduler.next_event_time() <= horizon) {
    world().RunUntil(absl::Nanoseconds(scheduler.next_event_time()));
  }
  CarryOutActions();
}

void Simulation::Step(absl::Duration deadline) {
  Settle();
  const sim::Nanos next = CoreOf(world()).scheduler().next_event_time();
  server_->Step(std::min(next, absl::ToInt64Nanoseconds(deadline)) -
                absl::ToInt64Nanoseconds(Now()));
}

bool Simulation::SkipAhead() {
  const sim::Scheduler& scheduler = CoreOf(world()).scheduler();
  const uint64_t before = progress();
  int events = 0;
  while (scheduler.next_event_time() != sim::kNever && progress() == before &&
         actions_.empty() && events < kMaxSkippedEvents) {
    world().RunUntil(absl::Nanoseconds(scheduler.next_event_time()));
    ++events;
  }
  server_->shared().epoch_ns -=
      std::max<int64_t>(0, absl::ToInt64Nanoseconds(world().now() - Now()));
  // Even with no completion, a write may have reached one that spins on it.
  return events > 0 && events < kMaxSkippedEvents;
}

// ---- Clients.

absl::Status Simulation::Admit(pid_t pid, const std::string& host) {
  if (root_ == 0 || !IsDescendant(pid, root_)) {
    return absl::PermissionDeniedError(
        "only the command of `faultline run`, and what it starts, may join");
  }
  if (!IsHostName(host)) {
    return absl::InvalidArgumentError(
        "FAULTLINE_HOST must be up to 64 letters, digits, '-', '_' or '.'");
  }
  // What has exec'd may come back before its old line is seen to have closed.
  if (const ClientProcess* old = LiveClient(pid))
    server_->Dismiss(*old->session);
  return ShowHost(host);
}

ClientProcess* Simulation::LiveClient(pid_t pid) {
  const auto known = clients_.find(pid);
  return known == clients_.end() || known->second.session == nullptr
             ? nullptr
             : &known->second;
}

void Simulation::OnJoin(Session& session) {
  ClientProcess& client = clients_[session.pid] = {
      .name = {session.host, session.process, session.program},
      .session = &session,
      .pidfd = sim::remote::OpenPidfd(session.pid)};
  client.party = applied_->AddProcess(client.Describe(), client.name);
  verbs_->Join(session, client.Describe());
  if (world().host(session.host).crashed()) {
    crashes_.ExpectDeath(session.pid);
    kill(session.pid, SIGKILL);
  }
}

void Simulation::OnLeave(Session& session) {
  ++calls_;
  ++changes_;
  ClientProcess& client = clients_.at(session.pid);
  client.session = nullptr;
  const sim::Scheduler::OnBehalfOf process(
      CoreOf(world()).scheduler(),
      CoreOf(world()).scheduler().InternName(client.Describe()));
  if (session.mailbox->sanitizer_reported) {
    crashes_.ExpectDeath(session.pid);
    sim::Finding crash = CrashOf(client, /*signal=*/0);
    crash.stacks = {{"crashed at", TextIn(session.mailbox->reported_at),
                     sim::FindingStack::Use::kLines}};
    world().Report(std::move(crash));
  }
  using enum sim::LeakCheck;
  // A server need not handle TERM, but has had the time to try again by then.
  const bool has_ended = session.mailbox->exiting ||
                         (ends_servers && !crashes_.IsExpected(session.pid));
  verbs_->Leave(session, request_.leaks && session.mailbox->exiting ? kAll
                         : has_ended ? kRefusedDestroys
                                     : kNone);
}

void Simulation::OnCall(Session& session) {
  ++calls_;
  ClientMailbox& mailbox = *session.mailbox;
  ClientProcess& client = clients_.at(session.pid);
  verbs_->NoteUnmapped(session);
  CatchUp();
  if (request_.log_sites && !client.catches_signals) {
    client.catches_signals = CatchesSignals(session.pid);
  }
  caller_ = &session;
  const sim::Scheduler::OnBehalfOf caller(CoreOf(world()).scheduler(),
                                          NameOfCaller(client));
  if (mailbox.service == Service::kReports) {
    ServeReport(client, mailbox);
  } else {
    const int error = verbs_->Serve(session);
    if (error == 0 && mailbox.service == Service::kCm) NoteListener(mailbox);
    if (error != EAGAIN) client.calls.Add(mailbox.service, mailbox.code, error);
    if (error == 0 && ChangesSomething(mailbox)) ++changes_;
    if (error == 0 && mailbox.caller[0] != 0 && on_success) on_success(client);
  }
  caller_ = nullptr;
  CarryOutActions();
}

std::string Simulation::StackOfCaller(bool urgent) {
  if (caller_ == nullptr) return "";
  const std::string addresses = TextIn(caller_->mailbox->caller);
  return addresses.empty() && urgent && stack_of
             ? stack_of(caller_->pid, caller_->mailbox->thread)
             : addresses;
}

// In real time, threads other than the main one are numbered as they first
// call.
uint32_t Simulation::NameOfCaller(ClientProcess& client) {
  const pid_t id = client.session->mailbox->thread;
  ClientProcess::Thread& thread = client.threads[id];
  if (thread.name != 0) return thread.name;
  const pid_t main = client.session->pid;
  if (thread.number == 0) {
    thread.number = id == main ? 1
                               : static_cast<int>(client.threads.size() + 1 -
                                                  client.threads.count(main));
  }
  return thread.name = CoreOf(world()).scheduler().InternName(
             absl::StrCat("thread ", thread.number, " of ", client.Describe()));
}

// For scripts to wait on: `ss` and `rdma` cannot see a simulated listener.
void Simulation::NoteListener(const ClientMailbox& mailbox) {
  if (static_cast<sim::CmOp>(mailbox.code) != sim::CmOp::kListen) return;
  const auto& message = *FromWord<sim::CmMessage*>(mailbox.arguments[0]);
  directory_.Write(absl::StrCat("listened/", message.route.source.port()), "")
      .IgnoreError();
}

void Simulation::ServeReport(ClientProcess& client, ClientMailbox& mailbox) {
  const auto& arguments = mailbox.arguments;
  const auto text = [&arguments](size_t at) {
    return absl::string_view(FromWord<char*>(arguments[at]), arguments[at + 1]);
  };
  faults::Injector& injector = applied_->injector();
  switch (static_cast<dropin::ReportOp>(mailbox.code)) {
    case dropin::ReportOp::kSettings:
      mailbox.result = (request_.trace != nullptr ? dropin::kWantsTrace : 0) |
                       (request_.log_sites ? dropin::kWantsSites : 0);
      break;
    case dropin::ReportOp::kTrace:
      request_.trace->WriteLines(text(0));
      break;
    case dropin::ReportOp::kSite: {
      faults::Site site = FromWord<dropin::SiteReport*>(arguments[0])->ToSite();
      site.program = client.name.program;
      site.stack = CoreOf(world()).CaptureStack();
      injector.AddSite(std::move(site),
                       ++client.sites == dropin::kMaxSitesOfProcess);
      break;
    }
    case dropin::ReportOp::kFiring:
      if (const faults::Rule& rule = request_.plan.rules.at(arguments[0]);
          rule.effect.action == faults::Action::kHang) {
        client.hung_by = faults::FormatWhere(rule.where);
      }
      injector.AddFiring(
          {.rule = arguments[0],
           .host = client.name.host,
           .process = client.name.process,
           .match = arguments[1],
           .time = absl::Nanoseconds(FromWord<int64_t>(arguments[2])),
           .object = std::string(text(3)),
           .particulars = *FromWord<const faults::Particulars*>(arguments[5])});
      break;
    case dropin::ReportOp::kMet:
      injector.AddMet(arguments[0]);
      break;
    case dropin::ReportOp::kSuppressLeak:
      FabricOf(world()).SuppressLeak(FromWord<void*>(arguments[0]),
                                     arguments[1] != 0);
      break;
    case dropin::ReportOp::kRefusedDestroy:
      FabricOf(world()).NoteRefusedDestroy(FromWord<void*>(arguments[0]));
      break;
    case dropin::ReportOp::kPeerOf:
      const sim::HostId peer =
          FabricOf(world()).HostAt(*FromWord<ibv_ah_attr*>(arguments[0]));
      *FromWord<sim::remote::Name*>(arguments[1]) = sim::remote::ToName(
          peer == sim::kNoHost ? "" : CoreOf(world()).HostName(peer));
      break;
  }
}

// ---- The plan.

faults::FaultLog Simulation::log() {
  faults::FaultLog log = applied_->log();
  // Only a signal that has a handler interrupts a read.
  std::set<std::pair<std::string, std::string>> interruptible;
  for (const auto& [pid, client] : clients_) {
    if (!client.catches_signals) continue;
    interruptible.emplace(client.name.host, absl::StrCat(client.name.process));
  }
  for (faults::Site& site : log.sites) {
    const faults::Selectors& select = site.rule.select;
    if (!interruptible.contains({select.host, select.process})) {
      site.circumstances &= ~faults::kMayBlock;
    }
  }
  return log;
}

void Simulation::OnFiring(const faults::Firing& firing) {
  const faults::Rule& rule = request_.plan.rules[firing.rule];
  if (!first_fault_ && rule.effect.action != faults::Action::kPass) {
    first_fault_ = firing;
  }
  if (rule.where.noun == faults::Noun::kAt) QueueAction(rule, firing.host);
  sim::remote::SharedState& shared = server_->shared();
  if (awaited_moments_.erase(rule.name) == 0 ||
      shared.moment_count == shared.moments.size()) {
    return;
  }
  shared.moments[shared.moment_count] = {firing.rule,
                                         absl::ToInt64Nanoseconds(firing.time)};
  ++shared.moment_count;
}

void Simulation::OnUndo(size_t rule, const std::string& host) {
  faults::Rule repair = request_.plan.rules[rule];
  repair.effect.action =
      InfoOf(repair.effect.action).undo.value_or(faults::Action::kPass);
  QueueAction(std::move(repair), host);
}

void Simulation::QueueAction(faults::Rule rule, const std::string& host) {
  actions_.emplace_back(std::move(rule), host);
  if (request_.deterministic) {
    world().At(world().now(), [this] { CarryOutActions(); });
  }
}

void Simulation::StopFaults() {
  if (server_->shared().faults_stopped.exchange(true)) return;
  applied_->StopFaults();
  view_->RefreshAll();
  if (on_stop) on_stop();
}

bool Simulation::FindsProcess(const faults::Rule& rule, const sim::Host& host) {
  const auto is_meant = [&](const faults::PartyName& name) {
    return name.host == host.name() && SelectsParty(rule.select, name);
  };
  if (rule.effect.action == faults::Action::kRestart) {
    return host.crashed() ||
           std::ranges::any_of(killed_, is_meant, &KilledProcess::name);
  }
  return std::ranges::any_of(clients_, [&](const auto& entry) {
    return entry.second.session != nullptr && is_meant(entry.second.name);
  });
}

void Simulation::CarryOut(const faults::Rule& rule, const std::string& host) {
  const faults::Action action = rule.effect.action;
  const auto is_meant = [&](const faults::PartyName& name) {
    return name.host == host && SelectsParty(rule.select, name);
  };
  if (action == faults::Action::kRestart) {
    for (KilledProcess& killed : killed_)
      killed.restarted |= is_meant(killed.name);
    if (on_restart) on_restart();
  }
  if (action != faults::Action::kCrash && action != faults::Action::kKill)
    return;
  for (const auto& [pid, client] : clients_) {
    if (client.session == nullptr || !is_meant(client.name)) continue;
    killed_.push_back({client.name, InvocationOf(pid)});
    crashes_.ExpectDeath(pid);
    kill(pid, SIGKILL);
  }
}

std::optional<KilledProcess> Simulation::TakeRestart() {
  const auto found = std::ranges::find_if(killed_, &KilledProcess::restarted);
  if (found == killed_.end()) return std::nullopt;
  KilledProcess killed = std::move(*found);
  killed_.erase(found);
  return killed;
}

// The share of a timed action that lies outside the fabric.
void Simulation::CarryOutActions() {
  if (actions_.empty()) return;
  for (const auto& [rule, host] : std::exchange(actions_, {})) {
    if (on_action) on_action(rule, host);
    CarryOut(rule, host);
    view_->Refresh(host);
  }
}

}  // namespace faultline::runner
