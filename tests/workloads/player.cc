#include "tests/workloads/player.h"

#include <poll.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/workloads/epilogue.h"
#include "tests/workloads/payload.h"

namespace faultline::workloads {
namespace {

// For how long a script waits for a result or for room, and for a connection.
constexpr absl::Duration kStepPatience = absl::Milliseconds(5);
constexpr absl::Duration kLinkPatience = absl::Seconds(2);

}  // namespace

Player::Player(Stage& stage, int host)
    : stage_(stage),
      host_(host),
      seat_(stage.seat(host)),
      links_(stage, host),
      regions_(stage, host),
      issuer_(stage, host, links_, regions_,
              [this](const Step& step) { TakeNested(step); }) {}

void Player::Play() {
  Open();
  stage_.Meet(host_);
  if (stage_.workload().setup == Workload::Setup::kGroup && seat_.open()) {
    links_.JoinGroup();
  }
  for (const Step& step : stage_.workload().hosts[host_].script) {
    Take(step, Place::kScript);
  }
  // Its steps must last for as long as their callbacks can run.
  Epilogue epilogue(stage_, host_, links_, issuer_);
  epilogue.Play();
  // A device that has come back may need more than one try.
  for (int left = 3; left > 0 && seat_.context != nullptr; --left) {
    CloseContext(absl::Seconds(30));
    if (close_status_.ok()) break;
  }
  DestroyContext();
  regions_.Drop();
  stage_.Meet(host_);
  stage_.SightRegionsOf(host_);
  issuer_.InspectBuffers();
}

void Player::Open() {
  ContextOptions options = stage_.options(host_);
  options.hooks.log = [this](LogLevel, absl::string_view line) {
    seat_.record->log.push_back({stage_.history().Next(),
                                 seat_.backend.platform->Now(),
                                 std::string(line)});
  };
  Call& call = stage_.BeginCall(Action::kOpen, host_);
  auto context = Context::Open(seat_.backend, options);
  stage_.Reply(call, context.status());
  if (!context.ok()) return;
  seat_.context = *std::move(context);
  for (int number = 0; number < 256; ++number) {
    seat_.context->SetActiveHandler(
        number, [this, number](EndpointId source, absl::string_view payload) {
          History& history = stage_.history();
          history.active_messages.push_back(
              {host_, source, static_cast<uint8_t>(number), payload.size(),
               Digest::Of(payload), history.Next()});
        });
  }
  links_.Start();
  for (int slot = 0; slot < std::ssize(seat_.keys); ++slot) {
    regions_.Register(slot);
  }
}

void Player::Take(const Step& step, Place place) {
  if (step.action <= Action::kClaim) return Operate(step, place);
  switch (step.action) {
    case Action::kCancel:
      return issuer_.Cancel(step.skip);
    case Action::kRegister:
      return regions_.Register(step.region);
    case Action::kTakeKey:
      return regions_.TakeKey(step.region);
    case Action::kRevoke:
    case Action::kDeregister:
      return EndKeys(step, place);
    case Action::kConnect:
      if (seat_.context != nullptr) links_.Connect(step);
      if (place == Place::kCallback) return;
      return KeepPace(step.pace, [&] { return !links_.IsPending(step.link); });
    case Action::kConnectMany:
      if (seat_.context == nullptr) return;
      return AwaitReply(step, place, links_.ConnectMany(step));
    case Action::kCloseEndpoint:
      return AwaitReply(step, place, links_.Close(step));
    case Action::kCloseContext:
      if (seat_.context != nullptr) CloseContext(*step.timeout);
      if (step.count > 1 && close_status_.ok()) DestroyContext();
      return;
    case Action::kPost:
      return Post(step);
    case Action::kBarrier:
    case Action::kAllGather:
      return links_.Collective(step);
    case Action::kIdle:
      stage_.Await(host_, [] { return false; }, step.duration);
      return;
    case Action::kBusy:
      return Busy(step.duration);
    case Action::kMeet:
      return stage_.Meet(host_);
    case Action::kBadClients:
      return BadClients(step);
    default:
      return stage_.testbed().Inflict(
          host_, stage_.workload().links[step.link].Other(host_), step);
  }
}

void Player::TakeNested(const Step& step) {
  ++seat_.callbacks;
  for (const Step& inner : step.in_callback) Take(inner, Place::kCallback);
  --seat_.callbacks;
}

void Player::Operate(const Step& step, Place place) {
  const bool may_wait = place == Place::kScript && seat_.open();
  // A receive can be posted on an endpoint that is not ready.
  const bool hasty = IsReceive(step.action) && step.pace == Pace::kGoOn &&
                     step.link != kNone && links_.EndOf(step.link) != kNone;
  if (may_wait && !hasty) {
    stage_.Await(
        host_, [&] { return !links_.IsPending(step.link); }, kLinkPatience);
  }
  const int end = step.link == kNone ? kNone : links_.EndOf(step.link);
  if (end == kNone && step.link != kNone) return;
  const Operation* last = nullptr;
  for (int index = 0; index < step.count; ++index) {
    const Operation* op =
        issuer_.Start({&step, end, index, index == 0 ? step.reposts : 0,
                       may_wait ? kStepPatience : absl::ZeroDuration()});
    if (op == nullptr || !op->accepted()) break;
    last = op;
  }
  if (place == Place::kCallback || last == nullptr) return;
  KeepPace(step.pace, [&] { return last->injected() || last->results > 0; });
}

void Player::EndKeys(const Step& step, Place place) {
  const int count = place == Place::kScript ? step.count : 1;
  for (int index = 0; index < count; ++index) {
    const Call& call = regions_.End(step.action, step.region, [=, this, &step] {
      if (index == 0) TakeNested(step);
    });
    AwaitReply(step, place, &call);
    if (call.succeeded() == kNever) return;
  }
}

void Player::Post(const Step& step) {
  if (seat_.context == nullptr) return;
  Call& call = stage_.BeginCall(Action::kPost, host_);
  call.wants_reply = seat_.context->Post([this, &call, &step] {
    stage_.Reply(call, absl::OkStatus());
    TakeNested(step);
  });
  call.returned = stage_.history().Next();
}

void Player::Busy(absl::Duration duration) {
  Call& call = stage_.BeginCall(Action::kBusy, host_);
  call.duration = duration;
  seat_.backend.platform->Sleep(duration);
  stage_.Reply(call, absl::OkStatus());
}

// Clients of the peer's listener that say something wrong, and hang up.
void Player::BadClients(const Step& step) {
  const int peer = stage_.workload().links[step.link].Other(host_);
  Platform& platform = *seat_.backend.platform;
  const auto address = platform.Resolve(stage_.seat(peer).address);
  if (!address.ok()) return;
  for (int i = 0; i < step.count && stage_.seat(peer).open(); ++i) {
    const absl::StatusOr<int> stream = platform.Connect(*address);
    if (!stream.ok()) return;
    pollfd writable = {*stream, POLLOUT, 0};
    platform.Wait({&writable, 1}, platform.Now() + kStepPatience, "a stream");
    // The listener may have hung up first.
    platform.Write(*stream, Noise(i, step.size)).IgnoreError();
    stage_.Await(host_, [] { return false; }, absl::Microseconds(100));
    platform.Close(*stream);
  }
}

void Player::CloseContext(absl::Duration timeout) {
  Call& call = stage_.BeginCall(Action::kCloseContext, host_);
  call.duration = timeout;
  HostRecord& record = *seat_.record;
  record.closing = std::min(record.closing, call.started);
  const absl::Time start = seat_.backend.platform->Now();
  close_status_ = seat_.context->Close(timeout);
  call.elapsed = seat_.backend.platform->Now() - start;
  stage_.Reply(call, close_status_);
  record.closed = std::min(record.closed, call.replies.back().tick);
  if (close_status_.ok()) stage_.SightRegionsOf(host_);
}

void Player::DestroyContext() {
  links_.LeaveGroup();
  seat_.context.reset();
}

void Player::KeepPace(Pace pace, absl::FunctionRef<bool()> ended) {
  if (!seat_.open()) return;
  if (pace == Pace::kProgressOnce) seat_.context->Progress();
  if (pace == Pace::kAwaitResult) {
    seat_.context->RunUntil(ended, kStepPatience).IgnoreError();
  }
}

void Player::AwaitReply(const Step& step, Place place, const Call* call) {
  if (place == Place::kCallback || call == nullptr) return;
  KeepPace(step.pace, [call] { return !call->replies.empty(); });
}

}  // namespace faultline::workloads
