#include "tests/field/service.h"

#include <cstdint>
#include <deque>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "faults/apply/apply.h"
#include "faults/inject/fault_log.h"
#include "faults/plan/parse.h"
#include "faults/search/catalog.h"
#include "gtest/gtest.h"
#include "tests/support/fired.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/world.h"

namespace faultline::field {
namespace {

constexpr uint64_t kKeyTag = 1;
constexpr uint64_t kBurstTag = 2;
constexpr int kBurst = 80;  // More than a send queue holds.
constexpr int kMaxAttempts = 20;
constexpr char kReused = '#';

void CloseForGood(Context& context) {
  absl::Status left = context.Close();
  for (int i = 0; i < 3 && !left.ok(); ++i) left = context.Close();
  EXPECT_TRUE(left.ok()) << left;
}

class Server {
 public:
  void Run(sim::Host& host, const ServiceOptions& options,
           ServiceRecord& record) {
    context_ = Context::Open(host.backend(), options.context).value();
    record.server = context_->counters();
    const auto memory =
        std::make_shared<std::string>(options.object_bytes, '.');
    region_ =
        context_
            ->Register(
                memory->data(), memory->size(),
                {.remote_read = true, .remote_write = true, .owner = memory})
            .value();
    context_
        ->Listen("server:7471",
                 [this](Endpoint peer) { accepted_.push_back(peer); })
        .value();
    const auto has_work = [this] {
      return stopped_ || !accepted_.empty() || context_->Probe(kBurstTag);
    };
    while (context_->RunUntil(has_work).ok() && !stopped_) Serve();
    CloseForGood(*context_);
    region_ = Region();
    context_.reset();
  }

  void Stop() {
    context_->Post([this] { stopped_ = true; });
  }

  // What a server does on learning that its client has started again. Until
  // then an old QP still answers, and a late write may still land.
  void DropClients() {
    context_->Post([this] {
      for (Endpoint& peer : std::exchange(served_, {}))
        peer.Close(absl::ZeroDuration());
    });
  }

 private:
  void Serve() {
    for (Endpoint& peer : std::exchange(accepted_, {})) {
      served_.push_back(peer);
      const absl::StatusOr<RemoteKey> key = region_.Key();
      if (key.ok()) peer.Send(kKeyTag, key->Serialize(), nullptr).IgnoreError();
    }
    while (context_->Probe(kBurstTag)) {
      std::string text(16, '\0');
      const Completion got =
          context_->ReceiveAndWait(kBurstTag, {text.data(), text.size()});
      if (!got.status.ok()) continue;
      EXPECT_EQ(text.substr(0, got.length),
                absl::StrCat(received_[got.source]++));
    }
  }

  std::unique_ptr<Context> context_;
  Region region_;
  std::vector<Endpoint> accepted_;
  std::vector<Endpoint> served_;
  std::map<EndpointId, int> received_;
  bool stopped_ = false;
};

class Client {
 public:
  Client(sim::Host& host, const ServiceOptions& options, ServiceRecord& record)
      : host_(host),
        options_(options),
        record_(record),
        context_(Context::Open(host.backend(), options.context).value()) {
    record.client = context_->counters();
    context_->Watch(
        [this](const Endpoint&, const EndpointInfo& info) { Note(info); });
  }

  // `restarted` is called before each new start.
  void Run(const std::function<void()>& restarted) {
    if (options_.prepare) options_.prepare(*context_);
    const sim::Host& server = host_.world().host("server");
    for (int i = 0; i < kMaxAttempts && record_.rounds < kServiceRounds; ++i) {
      if (Connect() && Round()) ++record_.rounds;
      if (record_.rounds == 1 && options_.idle > absl::ZeroDuration()) {
        context_
            ->RunUntil([this] { return !record_.failed_endpoints.empty(); },
                       options_.idle)
            .IgnoreError();
      }
      if (record_.rounds == kServiceRounds) break;
      DropConnection();
      if (server.crashed()) break;
      restarted();
      Idle(options_.between_connections);
    }
    EXPECT_TRUE(record_.rounds == kServiceRounds || server.crashed());
    CloseForGood(*context_);
    for (const Operation& operation : operations_) {
      EXPECT_EQ(operation.results, 1);
      EXPECT_EQ(operation.bytes, std::string(operation.bytes.size(), kReused));
    }
  }

 private:
  struct Operation {
    std::string bytes;
    std::string outcome_bytes = {};  // What `bytes` held at the result.
    int results = 0;
    bool ok = false;
  };
  enum class Kind : uint8_t { kReceiveKey, kPut, kGet, kSend };

  void Note(const EndpointInfo& info) {
    if (info.state == EndpointState::kFailed)
      record_.failed_endpoints.push_back(info);
    if (info.state != EndpointState::kReady) return;
    if (record_.last_ready.generation == 0)
      record_.first_ready_at = host_.world().now();
    record_.last_ready = info;
  }

  bool Connect() {
    absl::StatusOr<Endpoint> server = context_->ConnectAndWait("server:7471");
    if (!server.ok()) return false;
    server_ = *server;
    const Operation* key = Start(Kind::kReceiveKey, std::string(256, '\0'));
    if (!Finish(key)) return false;
    key_ = RemoteKey::Parse(key->outcome_bytes).value();
    return true;
  }

  bool Round() {
    const std::string object(options_.object_bytes,
                             static_cast<char>('a' + ++objects_));
    if (!Finish(Start(Kind::kPut, object))) return false;
    // A packet that the plan has delayed arrives while this connection is up.
    Idle(absl::Milliseconds(50));
    const Operation* get =
        Start(Kind::kGet, std::string(options_.object_bytes, '\0'));
    if (!Finish(get)) return false;
    EXPECT_EQ(get->outcome_bytes, object);
    std::vector<const Operation*> burst;
    for (int i = 0; i < kBurst; ++i)
      burst.push_back(Start(Kind::kSend, absl::StrCat(i)));
    bool all_done = true;
    for (const Operation* send : burst) all_done &= Finish(send);
    return all_done;
  }

  void Idle(absl::Duration duration) {
    context_->RunUntil([] { return false; }, duration).IgnoreError();
  }

  void DropConnection() {
    dropping_ = true;
    const Operation* last =
        Start(Kind::kPut, std::string(options_.object_bytes, '?'));
    server_.Close(absl::ZeroDuration());
    Finish(last);
    dropping_ = false;
  }

  absl::Status Submit(Kind kind, Operation& operation, Callback&& done) {
    const Buffer buffer(operation.bytes.data(), operation.bytes.size());
    OperationOptions options = {.timeout = options_.operation_timeout};
    options.on_release = [this, &operation] { Reuse(operation.bytes); };
    switch (kind) {
      case Kind::kReceiveKey:
        return server_.Receive(kKeyTag, buffer, std::move(done), options)
            .status();
      case Kind::kPut:
        return server_.Put(buffer, key_, 0, std::move(done), options);
      case Kind::kGet:
        return server_.Get(buffer, key_, 0, std::move(done), options);
      default:
        return server_.Send(kBurstTag, buffer, std::move(done), options);
    }
  }

  // Null if the transport refused it.
  const Operation* Start(Kind kind, std::string bytes) {
    Operation& operation =
        operations_.emplace_back(Operation{std::move(bytes)});
    Callback done = [this, &operation, kind](const Completion& result) {
      ++operation.results;
      operation.ok = result.status.ok();
      if (operation.ok) operation.outcome_bytes = operation.bytes;
      if (kind == Kind::kReceiveKey)
        operation.outcome_bytes.resize(result.length);
      if (!operation.ok && !dropping_)
        record_.failed_operations.push_back(result);
    };
    absl::Status status;
    const auto is_decided = [&] {
      status = Submit(kind, operation, std::move(done));
      return !IsTryAgain(status);
    };
    if (!is_decided()) {
      record_.hazards.emplace(Hazard::kFullSendQueue, host_.world().now());
      EXPECT_TRUE(context_->RunUntil(is_decided, absl::Minutes(1)).ok());
    }
    if (status.ok()) return &operation;
    operations_.pop_back();
    return nullptr;
  }

  bool Finish(const Operation* operation) {
    if (operation == nullptr) return false;
    EXPECT_TRUE(
        context_->RunUntil([&] { return operation->results > 0; }).ok());
    return operation->ok;
  }

  void Reuse(std::string& bytes) {
    EXPECT_EQ(FabricOf(host_.world())
                  .Reachable(host_.id(), bytes.data(), bytes.size())
                  .posted,
              "");
    bytes.assign(bytes.size(), kReused);
  }

  sim::Host& host_;
  const ServiceOptions& options_;
  ServiceRecord& record_;
  std::deque<Operation> operations_;
  std::unique_ptr<Context> context_;
  Endpoint server_;
  RemoteKey key_;
  int objects_ = 0;
  bool dropping_ = false;
};

}  // namespace

ServiceRecord RunService(faults::Plan plan, const ServiceOptions& options) {
  ServiceRecord record;
  const faults::Plan more = faults::ParsePlan(options.more_rules).value();
  plan.rules.insert(plan.rules.end(), more.rules.begin(), more.rules.end());
  const auto run =
      faults::AppliedPlan::Create(plan, {.real_descriptors = false}).value();
  sim::World& world = run->world();
  WatchForHazards(world, record.hazards);
  // It lives on its task's stack, since a crashed host runs no destructor.
  Server* server = nullptr;
  world.Run("server", [&](sim::Host& host) {
    Server own;
    server = &own;
    own.Run(host, options, record);
  });
  world.Run("client", [&](sim::Host& host) {
    Client(host, options, record).Run([&] { server->DropClients(); });
    if (!world.host("server").crashed()) server->Stop();
  });
  for (const sim::Finding& finding : world.Finish())
    ADD_FAILURE() << finding.ToString();
  test::ExpectEveryRuleFired(*run);
  for (const faults::Firing& firing : run->log().firings) {
    if (!faults::KindOf(plan.rules[firing.rule])) continue;
    record.hazards.emplace(Hazard::kInjectedFault, firing.time);
  }
  EXPECT_TRUE(record.hazards.contains(options.hazard))
      << "the hazard that this case is about never arose";
  record.fabric = FabricOf(world).counters();
  return record;
}

}  // namespace faultline::field
