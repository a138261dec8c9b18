#include "tests/matrices/node.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "faults/testing/cell.h"
#include "gtest/gtest.h"
#include "transport/device/leak.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::matrices {
namespace {

constexpr uint8_t kEchoRequest = 1;
constexpr uint8_t kEchoReply = 2;
constexpr absl::Duration kEchoTimeout = absl::Seconds(30);

bool IsDestroy(Verb verb) {
  return verb == Verb::kDestroyQp || verb == Verb::kDestroyCq ||
         verb == Verb::kDestroySrq || verb == Verb::kDestroyCompChannel ||
         verb == Verb::kDeregMr || verb == Verb::kDeallocPd ||
         verb == Verb::kCloseDevice;
}

}  // namespace

ContextOptions TwoLaneOptions() {
  const LaneOptions small = {
      .send_depth = 8, .receive_depth = 4, .buffer_bytes = 256};
  ContextOptions options;
  options.data.lanes = {small, small};
  options.data.lanes[0].purposes = LaneOptions::kCredit | LaneOptions::kBarrier;
  options.data.lanes[1].purposes =
      LaneOptions::kEverything & ~options.data.lanes[0].purposes;
  options.data.max_send_buffers = 32;
  return options;
}

bool Eventually(sim::World& world, const std::function<bool()>& condition,
                absl::Duration timeout) {
  const absl::Duration deadline = world.now() + timeout;
  // Looks ever less often, so a long wait costs few events.
  absl::Duration pause = absl::Microseconds(20);
  while (!condition()) {
    if (world.now() >= deadline) return false;
    world.RunFor(std::min(pause, deadline - world.now()));
    pause = std::min(pause * 2, absl::Milliseconds(500));
  }
  return true;
}

bool ControlPlaneRidesOut(const faults::Rule& rule) {
  using faults::Action;
  using faults::Noun;
  const faults::Effect& effect = rule.effect;
  const bool once = rule.schedule == faults::Schedule::Nth(rule.schedule.first);
  const bool brief = effect.delay <= absl::Milliseconds(100);
  const Verb verb = rule.where.verb;
  switch (rule.where.noun) {
    case Noun::kEvent:
      return true;
    case Noun::kBootstrap:
      return once && effect.delay <= absl::Seconds(3);
    case Noun::kPoint:
      // The others can strike while the context opens.
      return once &&
             (rule.select.name == "start_thread" ||
              rule.select.name == "resolve" || rule.select.name == "connect" ||
              rule.select.name == "accept" ||
              rule.select.name == "peer_address");
    case Noun::kPacket:
      return once && brief;
    case Noun::kVerb:
      if (verb == Verb::kQueryQp || verb == Verb::kGetAsyncEvent) return brief;
      if (!once || !brief || effect.gone || effect.action == Action::kHang) {
        return false;
      }
      // EINVAL is not tried again with the same attributes.
      return effect.error == 0 || IsDestroy(verb) ||
             ((verb == Verb::kCreateQp || verb == Verb::kModifyQp) &&
              effect.error != EINVAL);
    default:
      return false;
  }
}

Node::Node(sim::World& world, std::string host, ContextOptions options)
    : world_(world), host_(world.host(host)), options_(std::move(options)) {
  options_.hooks.log = [this, also = options_.hooks.log](
                           LogLevel level, absl::string_view message) {
    absl::StrAppend(&log_, message, "\n");
    if (also) also(level, message);
  };
  options_.hooks.on_poisoned = [this](const absl::Status&) { ++poisonings_; };
  world.RunInBackground(host, [this](sim::Host&) { Serve(); });
}

Node::~Node() {
  // Its task was stopped somewhere inside it, by a crash or a hang.
  if (context_ != nullptr) internal::LeakOnPurpose(context_.release());
}

void Node::Serve() {
  const auto has_job = [this] { return !jobs_.empty(); };
  while (!finished_) {
    if (is_open()) {
      context_->RunUntil(has_job).IgnoreError();
    } else {
      world_.Await(has_job, "something to do");
    }
    while (has_job()) {
      const std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      job();
    }
  }
}

void Node::Post(std::function<void()> job) {
  jobs_.push_back(std::move(job));
  if (is_open()) context_->Post([] {});
}

void Node::Await(const std::function<void()>& job) {
  bool done = false;
  Post([&] {
    job();
    done = true;
  });
  world_.Await([&] { return done; }, "a node to do its job");
}

void Node::Start(std::function<void(Context&)> job) {
  Post([this, job = std::move(job)] { job(*context_); });
}

void Node::Do(const std::function<void(Context&)>& job) {
  Await([&] { job(*context_); });
}

absl::Status Node::Open() {
  absl::Status status;
  Await([&] { status = OpenHere(); });
  return status;
}

absl::Status Node::OpenHere() {
  if (absl::Status closed = CloseHere(); !closed.ok()) return closed;
  faults::Cell* const cell = faults::Cell::Current();
  auto opened = Context::Open(
      cell != nullptr ? cell->FallibleBackend(host_) : host_.backend(),
      options_);
  if (!opened.ok()) return opened.status();
  context_ = *std::move(opened);
  closing_ = false;
  counters_ = context_->counters();
  accepted_.clear();
  context_->Watch([this](Endpoint endpoint, const EndpointInfo& info) {
    changes_.push_back(info);
    if (info.state == EndpointState::kReady) ready_[endpoint.id()] = endpoint;
    if (info.state >= EndpointState::kClosed) ready_.erase(endpoint.id());
  });
  context_->SetActiveHandler(
      kEchoRequest, [this](EndpointId source, absl::string_view payload) {
        Reply(context_->Find(source), std::string(payload));
      });
  context_->SetActiveHandler(kEchoReply,
                             [this](EndpointId, absl::string_view payload) {
                               replies_.emplace_back(payload);
                             });
  absl::Status status =
      context_
          ->Listen(address(),
                   [this](Endpoint endpoint) { accepted_.push_back(endpoint); })
          .status();
  if (!status.ok()) CloseHere().IgnoreError();
  return status;
}

void Node::Reply(Endpoint endpoint, std::string payload) {
  Post([this, endpoint, payload = std::move(payload)]() mutable {
    if (!is_open() || endpoint.info().state != EndpointState::kReady) return;
    context_->Await(
        [&](Callback&& done) {
          return endpoint.SendActive(kEchoReply, payload, std::move(done));
        },
        absl::Seconds(1));
  });
}

absl::Status Node::Close() {
  absl::Status status;
  Await([&] { status = CloseHere(); });
  return status;
}

absl::Status Node::CloseHere() {
  if (context_ == nullptr) return absl::OkStatus();
  closing_ = true;
  const absl::Duration start = world_.now();
  absl::Status status = context_->Close(absl::Seconds(5));
  EXPECT_LE(world_.now() - start, absl::Seconds(6)) << "Close overran";
  if (!status.ok()) return status;
  counters_->ForEach([](absl::string_view name, int64_t value) {
    if (absl::StartsWith(name, "live_") ||
        absl::StartsWith(name, "poisoned_")) {
      EXPECT_EQ(value, 0) << name << " after a successful Close";
    }
  });
  context_ = nullptr;
  return status;
}

void Node::Destroy() {
  Await([this] { context_ = nullptr; });
}

void Node::Finish() {
  Await([this] {
    EXPECT_EQ(CloseHere(), absl::OkStatus()) << host_.name() << "\n" << log_;
    finished_ = true;
  });
}

absl::StatusOr<Endpoint> Node::Dial(const Node& peer) {
  absl::StatusOr<Endpoint> endpoint;
  Do([&](Context& context) {
    endpoint = context.ConnectAndWait(peer.address());
  });
  return endpoint;
}

absl::Status Node::Echo(Endpoint endpoint) {
  const std::string message =
      absl::StrCat("echo ", ++echoes_sent_, " from ", host_.name());
  absl::Status status;
  Do([&](Context& context) {
    replies_.clear();
    const uint32_t generation = endpoint.info().generation;
    status = context
                 .Await(
                     [&](Callback&& done) {
                       return endpoint.SendActive(kEchoRequest, message,
                                                  std::move(done));
                     },
                     kEchoTimeout)
                 .status;
    if (!status.ok()) return;
    const auto replied = [&] {
      return std::count(replies_.begin(), replies_.end(), message);
    };
    status = context.RunUntil(
        [&] {
          return replied() > 0 || endpoint.info().generation != generation ||
                 endpoint.info().state != EndpointState::kReady;
        },
        kEchoTimeout);
    EXPECT_LE(replied(), 1);
    if (status.ok() && replied() == 0) {
      status = absl::AbortedError(
          absl::StrCat("no reply before the connection ended: ",
                       endpoint.info().status.message()));
    }
  });
  return status;
}

absl::Status Node::HangUp(Endpoint endpoint) {
  Do([&](Context&) { endpoint.Close(); });
  EXPECT_TRUE(Eventually(
      world_, [&] { return endpoint.info().state >= EndpointState::kClosed; },
      absl::Seconds(10)))
      << "a close did not end";
  return endpoint.info().status;
}

void Node::AbortEveryEndpoint() {
  Do([this](Context&) {
    for (auto [id, endpoint] : std::exchange(ready_, {})) {
      endpoint.Close(absl::ZeroDuration());
    }
  });
}

bool Node::HasLogged(absl::string_view words) const {
  return absl::StrContains(log_, words);
}

int Node::LiveObjects(sim::ObjectKind kind) const {
  int count = 0;
  for (const sim::ObjectInfo& object :
       FabricOf(world_).LiveObjects(host_.id())) {
    count += object.kind == kind ? 1 : 0;
  }
  return count;
}

bool Node::HasNoConnection() const {
  return counters_->live_connections.value() == 0 &&
         counters_->live_endpoints.value() == 0 &&
         counters_->live_queue_pairs.value() == 0 &&
         LiveObjects(sim::ObjectKind::kQp) == 0;
}

void ExpectFreshStartAndFinish(Node& client, Node& server) {
  // A port's GIDs, for one, return a while after the port.
  client.host().world().RunFor(absl::Seconds(2));
  for (Node* node : {&client, &server}) {
    if (node->is_open()) continue;
    EXPECT_EQ(node->Close(), absl::OkStatus()) << "with no faults left";
    EXPECT_EQ(node->Open(), absl::OkStatus()) << "with no faults left";
  }
  if (client.is_open() && server.is_open()) {
    const absl::StatusOr<Endpoint> endpoint = client.Dial(server);
    EXPECT_EQ(endpoint.ok() ? client.Echo(*endpoint) : endpoint.status(),
              absl::OkStatus())
        << "with no faults left";
  }
  client.Finish();
  server.Finish();
}

}  // namespace faultline::matrices
