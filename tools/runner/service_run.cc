#include "tools/runner/service_run.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "faults/search/catalog.h"
#include "tools/runner/process_tree.h"
#include "tools/runner/run_directory.h"
#include "verbs_sim/cm/rdma_cm.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/world/core.h"

namespace faultline::runner {
namespace {

using faults::Action;
using faults::Rule;

// Longer than the 64 s for which the connection manager tries.
constexpr absl::Duration kVirtualSettle = absl::Seconds(70);
constexpr absl::Duration kRealSettle = absl::Seconds(5);

absl::Duration SettleOf(const RunRequest& request) {
  return request.settle.value_or(request.deterministic ? kVirtualSettle
                                                       : kRealSettle);
}

absl::Duration PatienceOf(const RunRequest& request) {
  return std::max(SettleOf(request),
                  request.deterministic ? kVirtualSettle : kRealSettle);
}

}  // namespace

bool ServiceRun::IsNeededFor(const RunRequest& request) {
  return !request.servers.empty() ||
         std::ranges::any_of(request.plan.rules, [](const Rule& rule) {
           return rule.effect.action == Action::kRestart;
         });
}

absl::Duration ServiceRun::LongestWait(const RunRequest& request) {
  return request.deterministic || request.servers.empty()
             ? absl::ZeroDuration()
             : SettleOf(request) + PatienceOf(request);
}

ServiceRun::ServiceRun(const RunRequest& request, Simulation& simulation,
                       std::function<pid_t(pid_t)> outer_pid)
    : request_(request),
      simulation_(simulation),
      outer_pid_(std::move(outer_pid)) {
  simulation.on_success = [this](const ClientProcess& client) {
    if (IsServer(client.name.host)) {
      pile_up_.OnCall(CoreOf(simulation_.world()).CaptureStack());
    }
  };
}

absl::StatusOr<std::vector<std::string>> ServiceRun::Prepare() {
  const absl::StatusOr<std::string> folder = FindLibraries();
  if (!folder.ok()) return folder.status();
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return sim::remote::SystemError("make a socket");
  }
  socket_ = sim::remote::Fd(ends[0]);
  conductors_end_ = sim::remote::Fd(ends[1]);
  std::vector<std::string> words = {
      absl::StrCat(*folder, "/", kConductorProgram), absl::StrCat(ends[1]),
      absl::StrCat(absl::ToInt64Nanoseconds(SettleOf(request_))),
      absl::StrCat(absl::ToInt64Nanoseconds(PatienceOf(request_))),
      absl::StrCat(request_.servers.size())};
  for (const auto* more : {&request_.servers, &request_.command}) {
    words.insert(words.end(), more->begin(), more->end());
  }
  return words;
}

void ServiceRun::Answer() {
  Question question;
  const ssize_t size = recv(fd(), &question, sizeof question, MSG_DONTWAIT);
  if (size == 0) simulation_.server().Unwatch(fd());
  if (size != sizeof question) return;
  std::string rest;
  const int32_t number = AnswerTo(question, rest);
  rest.insert(0, reinterpret_cast<const char*>(&number), sizeof number);
  send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
}

int32_t ServiceRun::AnswerTo(const Question& question, std::string& rest) {
  switch (question.kind) {
    case Question::kEnter:
      ++steps_;
      phase_ = static_cast<ServicePhase>(question.value);
      simulation_.ends_servers = phase_ == ServicePhase::kEnding;
      if (phase_ == ServicePhase::kFirstClient ||
          phase_ == ServicePhase::kHealthCheck) {
        simulation_.CatchUp();
        pile_up_.OnClient(CoreOf(simulation_.world()).now());
      }
      break;
    case Question::kListens:
      return Listens(question.value, outer_pid_(question.pid)) ? 1 : 0;
    case Question::kRestartIsDue:
      return simulation_.applied().RestartIsDue() ? 1 : 0;
    case Question::kTakeRestart:
      return TakeRestart(rest);
    case Question::kStopFaults:
      simulation_.StopFaults();
      return HasFired([](const Rule&) { return true; }) ? 1 : 0;
    case Question::kMustServe:
      return MustServe() ? 1 : 0;
    case Question::kUnhealthy:
      ReportUnhealthy(question.value);
      break;
    case Question::kServerExited:
      server_exits_.push_back(question.value);
      break;
    case Question::kServerLeft:
      if (request_.servers_stay && MustServe() &&
          !HasFired([](const Rule& rule) {
            return rule.effect.action == Action::kKill;
          })) {
        simulation_.world().Report(
            {.message = absl::StrCat("a server exited with status ",
                                     question.value, " after it had listened"),
             .check = "exit",
             .code = question.value});
      }
      break;
    case Question::kCountObjects:
      ++steps_;
      return static_cast<int32_t>(CountObjects());
  }
  return 0;
}

// Few servers outlive their own NIC, and none is asked to. Nor does the end of
// the faults bring back a GID, or a host.
bool ServiceRun::MustServe() {
  return !HasFired([](const Rule& rule) {
    const Action action = rule.effect.action;
    return action == Action::kGidChange ||
           (action == Action::kDeviceFatal && rule.select.host != kClientHost);
  }) && std::ranges::none_of(simulation_.world().hosts(), &sim::Host::crashed);
}

void ServiceRun::ReportUnhealthy(int status) {
  sim::Finding finding = {
      .message =
          absl::StrCat("the server no longer serves: with no fault left, "
                       "the client exited with status ",
                       status),
      .check = "health-check"};
  std::set<std::string> shown;
  for (const auto& [pid, client] : simulation_.clients()) {
    if (client.session == nullptr || !IsServer(client.name.host)) continue;
    for (const auto& [name, addresses, busy] : simulation_.threads_of(pid)) {
      if (!shown.insert(addresses).second) continue;
      finding.stacks.push_back(
          {name + " is now at", addresses, sim::FindingStack::Use::kShown});
    }
  }
  simulation_.world().Report(std::move(finding));
}

bool ServiceRun::Listens(size_t server, pid_t pid) {
  for (const auto& [id, client] : simulation_.clients()) {
    if (client.name.host == HostOfServer(server) && simulation_.Listens(id)) {
      return true;
    }
  }
  return pid != 0 && (ListensOnTcp(pid) ||
                      std::ranges::any_of(DescendantsOf(pid), ListensOnTcp));
}

int32_t ServiceRun::TakeRestart(std::string& rest) {
  while (const std::optional<KilledProcess> killed =
             simulation_.TakeRestart()) {
    for (size_t server = 0; server < request_.servers.size(); ++server) {
      if (killed->name.host == HostOfServer(server)) {
        return static_cast<int32_t>(server);
      }
    }
    rest = killed->invocation;
    if (!rest.empty() && rest.size() < kLongestAnswer - sizeof(int32_t)) {
      return Question::kOtherProcess;
    }
  }
  rest.clear();
  return Question::kNobody;
}

bool ServiceRun::IsServer(const std::string& host) const {
  for (size_t server = 0; server < request_.servers.size(); ++server) {
    if (host == HostOfServer(server)) return true;
  }
  return false;
}

bool ServiceRun::HasFired(const std::function<bool(const Rule&)>& is_wanted) {
  return std::ranges::any_of(simulation_.applied().injector().FiredRules(),
                             [&](const Rule* rule) {
                               return faults::KindOf(*rule) && is_wanted(*rule);
                             });
}

Census ServiceRun::CountObjects() {
  // A server cannot know that a client whose NIC has died is gone. In real time
  // we do not wait for the connection manager to tell it, either.
  if (HasFired([&](const Rule& rule) {
        const Action action = rule.effect.action;
        return action == Action::kDeviceFatal || action == Action::kCrash ||
               (!request_.deterministic &&
                (action == Action::kTimeOut || action == Action::kPortDown ||
                 action == Action::kPartition));
      })) {
    return Census::kDone;
  }
  sim::World& world = simulation_.world();
  std::vector<sim::HeldObject> held;
  for (const sim::Host* host : world.hosts()) {
    if (!IsServer(host->name())) continue;
    for (const auto& some :
         {CmOf(world).HeldOn(host->id()),
          FabricOf(world).HeldOn(host->id(), /*forgiving=*/!request_.leaks)}) {
      held.insert(held.end(), some.begin(), some.end());
    }
  }
  const Census census =
      pile_up_.Count(held, HasFired([](const Rule&) { return true; }));
  if (census != Census::kDone) return census;
  std::set<uint32_t> stacks;
  for (sim::HeldObject& object : held) {
    // What it keeps from being destroyed is the same bug.
    FabricOf(world).SuppressLeak(object.handle, true);
    if (stacks.insert(object.made.stack).second) {
      world.Report(std::move(object.leak));
    }
  }
  return census;
}

std::string ServiceRun::DescribePhase() const {
  if (request_.servers.empty()) return "";
  switch (phase_) {
    case ServicePhase::kStarting:
      return "before the servers listened";
    case ServicePhase::kFirstClient:
      break;
    case ServicePhase::kSettling:
      return "after the client had ended";
    case ServicePhase::kHealthCheck:
      return "in the health check, after the faults had stopped";
    case ServicePhase::kEnding:
      return "after the servers were sent TERM";
  }
  return "";
}

}  // namespace faultline::runner
