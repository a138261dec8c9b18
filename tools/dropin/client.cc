#include "tools/dropin/client.h"

#include <cerrno>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "faults/plan/parse.h"
#include "tools/dropin/reports.h"
#include "tools/dropin/site_report.h"
#include "transport/platform/platform.h"
#include "transport/verbs/names.h"
#include "transport/verbs/recorder/trace_writer.h"
#include "transport/verbs/recorder/tracing_verbs.h"

namespace faultline::dropin {

using sim::remote::RemoteCall;
using sim::remote::Service;

absl::Status Client::StackLayers(const std::string& directory) {
  const int wants =
      RemoteCall(connection_).Send<int>(Service::kReports, ReportOp::kSettings);
  TraceSink* const sink = (wants & kWantsTrace) != 0 ? this : nullptr;
  const bool log_sites = (wants & kWantsSites) != 0;
  absl::StatusOr<faults::Plan> plan = faults::ParsePlan(
      sim::remote::ReadSmallFile(absl::StrCat(directory, "/", kPlanFile)));
  if (!plan.ok()) return plan.status();

  if (log_sites || !plan->rules.empty()) {
    absl::StatusOr<std::unique_ptr<faults::Injector>> injector =
        faults::Injector::Create(*std::move(plan),
                                 {.target = nic_.target,
                                  .client = true,
                                  .clock = [this] { return Clock(); },
                                  .log_sites = log_sites,
                                  .max_sites = kMaxSitesOfProcess,
                                  .trace = sink,
                                  .observer = this});
    if (!injector.ok()) return injector.status();
    injector_ = *std::move(injector);
    faults::LayerOptions options = {
        .party = {host_, connection_.process(), program_invocation_short_name}};
    if (nic_.mirrors != nullptr) {
      options.peer_of = [this](const ibv_ah_attr& to) { return PeerOf(to); };
      options.suppress_leak = [this](const void* handle, bool excused) {
        Excuse(handle, excused);
      };
    }
    injecting_ = faults::InjectingVerbs::Create(
        *injector_, {top_, &RealPlatform()}, std::move(options));
    top_ = injecting_.get();
  }
  if (sink != nullptr) {
    // The first process of a host goes unnumbered, as a host's only one does.
    const int process = connection_.process();
    tracing_ =
        NewTracingVerbs(*top_, *sink,
                        {.host = host_,
                         .process = process == 1 ? 0 : process,
                         .now_ns = [this] { return connection_.NowNanos(); }});
    top_ = tracing_.get();
  }
  return absl::OkStatus();
}

// The injector asks the time before it judges a moment, so this is where it
// learns of those that passed in other processes.
absl::Duration Client::Clock() {
  const sim::remote::SharedState& shared = connection_.shared();
  const uint32_t count = shared.moment_count;
  if (injector_ != nullptr) {
    for (uint32_t i = moments_seen_; i < count; ++i) {
      injector_->MarkMoment(shared.moments[i].rule,
                            absl::Nanoseconds(shared.moments[i].time_ns));
    }
    moments_seen_ = count;
  }
  return absl::Nanoseconds(connection_.NowNanos());
}

void Client::Excuse(const void* handle, bool excused) {
  RemoteCall(connection_)
      .Send<int>(Service::kReports, ReportOp::kExcuse,
                 nic_.mirrors->Remote(handle), excused);
}

std::string Client::PeerOf(const ibv_ah_attr& address) {
  RemoteCall call(connection_);
  const auto name = call.Reserve<sim::remote::Name>();
  call.Send<int>(Service::kReports, ReportOp::kPeerOf,
                 call.Lend(&address).there, name.there);
  return name.here->data();
}

void Client::Write(const TraceEvent& event) {
  std::string line;
  AppendTraceLine(event, line);
  RemoteCall call(connection_);
  call.Send<int>(Service::kReports, ReportOp::kTrace,
                 call.Lend(line.data(), line.size()).there, line.size());
}

void Client::OnSite(const faults::Site& site) {
  if (sites_++ >= kMaxSitesOfProcess) return;
  const SiteReport report(site);
  RemoteCall call(connection_);
  call.Send<int>(Service::kReports, ReportOp::kSite, call.Lend(&report).there);
}

void Client::OnFiring(const faults::Firing& firing) {
  RemoteCall call(connection_);
  call.Send<int>(Service::kReports, ReportOp::kFiring, firing.rule,
                 firing.match, absl::ToInt64Nanoseconds(firing.time),
                 call.Lend(firing.object.data(), firing.object.size()).there,
                 firing.object.size());
}

void Client::OnMet(size_t rule) {
  RemoteCall(connection_).Send<int>(Service::kReports, ReportOp::kMet, rule);
}

// ---- The connection manager.

int Client::Ask(sim::remote::CmOp op, sim::remote::CmMessage& message,
                int* descriptor) {
  RemoteCall call(connection_);
  const auto lent = call.Lend(&message);
  const int error = call.Send<int>(Service::kCm, op, lent.there);
  message = *lent.here;
  if (descriptor != nullptr) *descriptor = call.TakeDescriptor().Release();
  return error;
}

int Client::Enter(faults::CmCall call) {
  if (injector_ == nullptr) return 0;
  const faults::Rule* rule =
      injector_->Match(injecting_->party(), {.where = call});
  if (rule == nullptr) return 0;
  const int error = injector_->Stall(*rule, RealPlatform());
  if (rule->effect.action == faults::Action::kIgnore) return kIgnore;
  if (error != 0) TraceCmCall(call, error);
  return error;
}

void Client::Leave(faults::CmCall call, int error) {
  if (injector_ != nullptr) {
    injector_->Observe(
        injecting_->party(), {.where = call},
        error == 0 ? faults::Action::kPass : faults::Action::kErrno, error);
  }
  if (error != EAGAIN) TraceCmCall(call, error);
}

void Client::TraceCmCall(faults::CmCall call, int error) {
  if (tracing_ == nullptr) return;
  const std::string error_name = kErrnoNames.Name(error);
  std::vector<TraceField> fields = {
      {"function", faults::kCmCallNames.Find(static_cast<int>(call))}};
  if (connection_.process() != 1) {
    fields.push_back({"process", int64_t{connection_.process()}});
  }
  if (error != 0) fields.push_back({"errno", absl::string_view(error_name)});
  Write({connection_.NowNanos(), host_, "cm_call", fields});
}

}  // namespace faultline::dropin
