#include "tests/matrices/situations/situation.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "faults/plan/format.h"
#include "faults/plan/parse.h"
#include "faults/search/catalog.h"
#include "tests/scenarios/party.h"

namespace faultline::matrices {

absl::Status Holds(bool condition, absl::string_view text) {
  return condition ? absl::OkStatus()
                   : absl::InternalError(absl::StrCat("not so: ", text));
}

absl::Status Says(const absl::Status& status, absl::string_view words) {
  return Holds(absl::StrContains(status.message(), words),
               absl::StrCat(status.ToString(), " says: ", words));
}

bool Situation::Register(std::string suite, std::string name, std::string plan,
                         const char* file, int line, Body body) {
  auto scenario = [=, body = std::move(body)](sim::World& world,
                                              faults::Cell& cell) {
    const auto& own =
        cell.Make<std::vector<faults::Rule>>(faults::ParsePlan(plan)->rules);
    cell.MustRecoverFrom([&own](const faults::Rule& rule) {
      return std::find(own.begin(), own.end(), rule) != own.end();
    });
    Situation& situation = cell.Make<Situation>(world, cell);
    world.Run("director", [&situation, &own, body, file, line](sim::Host&) {
      body(situation);
      situation.RequireFired(own, file, line);
      situation.End();
    });
  };
  return faults::RegisterMatrix(
      {.suite = std::move(suite),
       .name = std::move(name),
       .file = file,
       .line = line,
       .options = {.plan = std::move(plan),
                   .world = {.time_limit = absl::Hours(2),
                             .real_descriptors = false}},
       .scenario = std::move(scenario)});
}

Situation::Situation(sim::World& world, faults::Cell& cell)
    : world(world), cell(cell), witness(cell.Make<Witness>(world, cell)) {}

bool Situation::Require(const absl::Status& status, const char* file,
                        int line) {
  if (!status.ok()) {
    cell.FailedCleanly(absl::StrCat(file, ":", line, ": ", status.ToString()));
    unmet_ = true;
  }
  return !unmet_;
}

void Situation::RequireFired(const std::vector<faults::Rule>& rules,
                             const char* file, int line) {
  const std::vector<const faults::Rule*> fired = cell.Fired();
  for (const faults::Rule& rule : rules) {
    if (rule.optional || !faults::KindOf(rule)) continue;
    const auto is_it = [&](const faults::Rule* each) { return *each == rule; };
    Require(Holds(std::any_of(fired.begin(), fired.end(), is_it),
                  absl::StrCat("'", faults::FormatRule(rule), "' fires")),
            file, line);
  }
}

void Situation::End() {
  cell.StopFaults();
  for (const int stream : streams_) {
    world.host("director").platform().Close(stream);
  }
  for (Node& each : nodes_) {
    // The documented end of an Open that can neither roll back nor hand that
    // on.
    if (each.HasLogged("no thread can keep trying")) each.host().Crash();
    if (!each.host().crashed()) each.Finish();
  }
  // An Open that failed may have left a thread to finish its rollback.
  world.RunFor(absl::Seconds(3));
}

Node& Situation::node(const std::string& host) {
  for (Node& each : nodes_) {
    if (each.host().name() == host) return each;
  }
  return nodes_.emplace_back(world, host, options);
}

absl::Status Situation::Open() {
  absl::Status status;
  for (Node* each : {&server(), &client()}) {
    if (status.ok() && !each->is_open()) status = each->Open();
  }
  return status;
}

absl::Status Situation::Connect() {
  if (absl::Status status = Open(); !status.ok()) return status;
  const absl::StatusOr<Endpoint> endpoint = client().Dial(server());
  if (!endpoint.ok()) return endpoint.status();
  to_server = *endpoint;
  if (absl::Status status = client().Echo(to_server); !status.ok()) {
    return status;
  }
  if (server().accepted().empty()) return Holds(false, "the server accepted");
  to_client = server().accepted().back();
  world.RunFor(absl::Milliseconds(1));
  return absl::OkStatus();
}

absl::Status Situation::BreakByPartition() {
  fabric().Partition(id("client"), id("server"));
  const absl::Status echoed = client().Echo(to_server);
  fabric().Heal(id("client"), id("server"));
  return Holds(!echoed.ok(), "a partition fails an echo");
}

bool Situation::Reaches(const Endpoint& endpoint, EndpointState state,
                        absl::Duration timeout) {
  return Within(timeout, [&] { return endpoint.info().state == state; });
}

bool Situation::Comes(const Result& result, absl::Duration timeout) {
  return Within(timeout, [&] { return result.has_value(); });
}

absl::Span<char> Situation::NewBuffer(size_t size) {
  return absl::MakeSpan(cell.Make<std::string>(scenarios::Pattern(size, size)));
}

Region& Situation::Register(Node& owner, size_t size,
                            const RegionOptions& options) {
  Region& region = regions_.emplace_back();
  owner.Do([&](Context& context) {
    auto made = context.Register(NewBuffer(size).data(), size, options);
    if (Require(made.status(), __FILE__, __LINE__)) region = *std::move(made);
  });
  return region;
}

RemoteKey Situation::OfferMemory(size_t size) {
  const Region& region = Register(
      server(), size,
      {.remote_read = true, .remote_write = true, .remote_atomic = true});
  RemoteKey key;
  server().Do([&](Context&) { key = region.Key().value_or(RemoteKey()); });
  return key;
}

absl::StatusOr<int> Situation::OpenStream(absl::string_view first_bytes) {
  Platform& platform = world.host("director").platform();
  absl::StatusOr<int> stream =
      platform.Connect(platform.Resolve(server().address()).value());
  if (!stream.ok()) return stream;
  streams_.push_back(*stream);
  world.RunFor(kPrompt / 4);
  while (!first_bytes.empty()) {
    const absl::StatusOr<size_t> written = platform.Write(*stream, first_bytes);
    if (written.value_or(0) == 0) break;
    first_bytes.remove_prefix(*written);
  }
  world.RunFor(kPrompt / 4);
  return stream;
}

}  // namespace faultline::matrices
