#include "tests/promises/cluster.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "faults/inject/fault_log.h"
#include "faults/plan/parse.h"

namespace faultline::promises {

ContextOptions Reconnecting() {
  return {.connections = {.reconnect_timeout = absl::Seconds(60)}};
}

testing::AssertionResult Holds(const Received& received,
                               absl::string_view bytes) {
  if (!received.result.status.ok()) {
    return testing::AssertionFailure() << received.result.status;
  }
  if (received.bytes == bytes) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "it is done with " << received.bytes.size()
         << " bytes that are not the " << bytes.size() << " expected";
}

Cluster::Cluster(absl::string_view plan)
    : plan_(faults::AppliedPlan::Create(
                faults::ParsePlan(plan, "plan", faults::SimulatorChecks())
                    .value(),
                {.time_limit = absl::Hours(2), .real_descriptors = false})
                .value()) {}

Cluster::~Cluster() {
  for (const std::string& unfired :
       faults::UnfiredRules(plan_->injector().plan(), plan_->log())) {
    ADD_FAILURE() << unfired;
  }
  StopFaults();
  while (!nodes_.empty()) Leave(std::string(nodes_.begin()->first));
  for (const sim::Finding& finding : world().Finish()) {
    ADD_FAILURE() << finding.ToString();
  }
  if (testing::Test::HasFailure()) std::cerr << log_;
}

Context& Cluster::Open(const std::string& host, ContextOptions options) {
  options.hooks.log = [this, host, own = options.hooks.log](
                          LogLevel level, absl::string_view line) {
    if (own) own(level, line);
    absl::StrAppend(&log_, absl::FormatDuration(world().now()), " ", host, ": ",
                    line, "\n");
  };
  Node& node = nodes_[host];
  node.context = Context::Open(world().host(host).backend(), options).value();
  const auto accept = [&node](Endpoint endpoint) {
    node.accepted = std::move(endpoint);
  };
  EXPECT_OK(node.context->Listen(Address(host), accept).status());
  return *node.context;
}

Ends Cluster::Connect(const std::string& from, const std::string& to) {
  for (const std::string& host : {from, to}) {
    if (!nodes_.contains(host)) Open(host);
  }
  Endpoint& accepted = nodes_.at(to).accepted;
  accepted = {};
  const Endpoint dialed = context(from).Connect(Address(to)).value();
  EXPECT_TRUE(Until(
      [&] {
        return dialed.info().generation > 0 && accepted.info().generation > 0;
      },
      absl::Seconds(11)))
      << dialed.info().status;
  // The first probes and credits.
  RunFor(absl::Microseconds(200));
  return {dialed, accepted};
}

void Cluster::Leave(const std::string& host) {
  EXPECT_OK(context(host).Close()) << host;
  nodes_.erase(host);
}

void Cluster::SetPace(const std::string& host, absl::Duration interval) {
  Node& node = nodes_.at(host);
  node.interval = interval;
  node.next_progress = world().now() + interval;
}

bool Cluster::Until(absl::FunctionRef<bool()> condition,
                    absl::Duration timeout) {
  const absl::Duration deadline = world().now() + timeout;
  absl::Duration pause = absl::Microseconds(1);
  while (!condition()) {
    if (world().now() >= deadline) return false;
    int handled = 0;
    absl::Duration wake = deadline;
    for (auto& [host, node] : nodes_) {
      if (world().now() >= node.next_progress) {
        handled += node.context->Progress();
        node.next_progress = world().now() + node.interval;
      }
      if (node.interval > absl::ZeroDuration()) {
        wake = std::min(wake, node.next_progress);
      }
    }
    if (handled > 0) {
      pause = absl::Microseconds(1);
    } else {
      world().RunUntil(std::min(wake, world().now() + pause));
      pause = std::min(pause * 2, absl::Milliseconds(5));
    }
  }
  return true;
}

void Cluster::RunFor(absl::Duration duration) {
  Until([] { return false; }, duration);
}

bool Cluster::Reconnects(const Ends& ends, uint32_t generation) {
  const auto is_back = [generation](const Endpoint& end) {
    return end.info().state == EndpointState::kReady &&
           end.info().generation == generation;
  };
  return Until([&] { return is_back(ends.dialed) && is_back(ends.accepted); },
               absl::Seconds(30));
}

void Cluster::Mark(absl::string_view name) {
  plan_->Point(*world().hosts().front(), name);
}

absl::Status Cluster::Retry(absl::FunctionRef<absl::Status()> call,
                            absl::Duration timeout) {
  absl::Status status;
  Until([&] { return !IsTryAgain(status = call()); }, timeout);
  return status;
}

Completion Cluster::Do(Operation operation, absl::Duration timeout) {
  Result& result = Make<Result>();
  const absl::Status started =
      Retry([&] { return operation(result.callback()); }, timeout);
  if (!started.ok()) return {started, Outcome::kFailed};
  Until([&] { return result.has_value(); }, timeout);
  return result.value_or(
      Completion{absl::UnknownError("no result came"), Outcome::kFailed});
}

Completion Cluster::Send(Endpoint& to, uint64_t tag, std::string bytes) {
  const std::string& kept = Make<std::string>(std::move(bytes));
  return Do(
      [&](Callback&& done) { return to.Send(tag, kept, std::move(done)); });
}

Completion Cluster::Put(Endpoint& to, const RemoteKey& key, std::string bytes,
                        absl::Duration timeout) {
  const std::string& kept = Make<std::string>(std::move(bytes));
  return Do(
      [&](Callback&& done) { return to.Put(kept, key, 0, std::move(done)); },
      timeout);
}

Completion Cluster::Flush(Endpoint& to) {
  return Do([&](Callback&& done) { return to.Flush(std::move(done)); });
}

Exposed& Cluster::Expose(const std::string& host, size_t size) {
  Exposed& exposed = Make<Exposed>();
  exposed.bytes = Pattern(0, size);
  exposed.region = context(host)
                       .Register(exposed.bytes.data(), size,
                                 {.remote_read = true,
                                  .remote_write = true,
                                  .remote_atomic = true})
                       .value();
  return exposed;
}

}  // namespace faultline::promises
