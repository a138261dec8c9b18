#include "tests/workloads/epilogue.h"

#include <algorithm>

#include "tests/workloads/model.h"

namespace faultline::workloads {
namespace {

// Longer than any fault's last effect, and than the reaper's longest pause.
constexpr absl::Duration kRecoveryTime = absl::Seconds(8);
// Longer than keepalive, a stall and a reconnect take, one after the other.
constexpr absl::Duration kLongestQuiet = absl::Seconds(60);

}  // namespace

void Epilogue::Play() {
  History& history = stage_.history();
  const absl::Duration quiet = stage_.testbed().QuietTime();
  const auto drain = [this] { Drain(); };
  stage_.Meet(host_);
  if (host_ == 0) {
    AwaitQuiet(quiet, [] {});
    history.quiet = history.Next();
  }
  stage_.Meet(host_);
  SendCanaries();
  stage_.Meet(host_);
  if (host_ == 0) {
    AwaitQuiet(quiet, [] {});
    history.settled = history.Next();
    StopFaults();
  }
  stage_.Meet(host_);
  BeginDrain();
  if (history.fresh_session != kNone &&
      history.sessions[history.fresh_session].hosts[0] == host_) {
    ConnectAfresh();
  }
  stage_.Meet(host_, drain);
  if (host_ == 0) AwaitDelivery();
  stage_.Meet(host_, drain);
}

Operation* Epilogue::Start(int end, Step step, absl::Duration patience) {
  return issuer_.Start({.step = &steps_.emplace_back(std::move(step)),
                        .end = end,
                        .patience = patience});
}

void Epilogue::AwaitQuiet(absl::Duration time,
                          absl::FunctionRef<void()> meanwhile) {
  const History& history = stage_.history();
  // A connection that fails again and again is never quiet.
  for (int left = 40; left > 0; --left) {
    const Tick before = history.clock;
    stage_.Await(
        host_,
        [&] {
          meanwhile();
          return false;
        },
        time);
    if (history.clock == before) return;
  }
}

void Epilogue::SendCanaries() {
  if (!stage_.seat(host_).open()) return;
  for (const int end : links_.Ends()) {
    const size_t limit = links_.endpoint(end).inject_limit();
    if (limit == 0 || links_.PeerOf(end) == host_) continue;
    Operation& canary =
        *Start(end, {.action = Action::kSend, .size = limit, .tag = 3},
               stage_.testbed().QuietTime());
    canary.starved = IsTryAgain(canary.admission);
  }
}

void Epilogue::StopFaults() {
  History& history = stage_.history();
  stage_.testbed().StopFaults();
  bool disturbed = false;
  std::vector<int> listeners;
  for (int host = 0; host < std::ssize(history.hosts); ++host) {
    history.hosts[host].disturbance = stage_.testbed().DisturbanceOf(host);
    disturbed |= history.hosts[host].disturbance.any;
    const Seat& seat = stage_.seat(host);
    if (seat.open() && !seat.address.empty()) listeners.push_back(host);
  }
  if (disturbed && listeners.size() >= 2) {
    history.fresh_session =
        stage_.AddSession(kNone, listeners[1], listeners[0]);
  }
}

void Epilogue::BeginDrain() {
  Seat& seat = stage_.seat(host_);
  if (!seat.open()) return;
  seat.record->drained = true;
  issuer_.ReceiveClaimed();
  for (const int end : links_.Ends()) {
    if (links_.endpoint(end).inject_limit() == 0) continue;
    Start(end, {.action = Action::kFlush});
  }
}

void Epilogue::Drain() {
  if (!stage_.seat(host_).open()) return;
  issuer_.ReceiveClaimed();
  Context& context = *stage_.seat(host_).context;
  for (uint16_t matching = 0; matching < kMatchingContexts; ++matching) {
    const Step step = {.action = host_ % 2 ? Action::kClaim : Action::kProbe,
                       .ignore = ~uint64_t{0},
                       .matching_context = matching};
    while (context.Probe(
        0, {}, {.matching_context = matching, .ignore = step.ignore})) {
      const Operation* receive = Start(kNone, step);
      if (receive == nullptr || !receive->accepted()) break;
    }
  }
  const History& history = stage_.history();
  for (; counted_ < history.operations.size(); ++counted_) {
    const Operation& op = history.operations[counted_];
    if (op.host != host_ &&
        (op.action == Action::kSignal || op.action == Action::kPutAndNotify)) {
      ++incoming_[{history.ends[op.end].session, op.action}];
    }
  }
  if (incoming_.empty()) return;
  for (const int end : links_.Ends()) {
    Expect(end, Action::kExpectSignal, Action::kSignal);
    Expect(end, Action::kExpectNotification, Action::kPutAndNotify);
  }
}

// Signals cannot be probed for, so this keeps one expectation waiting. Each
// that was sent may fail one, if it was lost.
void Epilogue::Expect(int end, Action expectation, Action counterpart) {
  const auto sent =
      incoming_.find({stage_.history().ends[end].session, counterpart});
  if (sent == incoming_.end()) return;
  Expecting& state = expecting_[{end, expectation}];
  if (state.last != nullptr) {
    if (state.last->results == 0) return;
    if (!state.last->result.status.ok() &&
        ++state.failures > sent->second + 4) {
      return;
    }
  }
  state.last = Start(end, {.action = expectation});
}

void Epilogue::ConnectAfresh() {
  const auto wait = [this](absl::FunctionRef<bool()> done,
                           absl::Duration time) {
    stage_.Await(
        host_,
        [&] {
          Drain();
          return done();
        },
        time);
  };
  wait([] { return false; }, kRecoveryTime);
  const int end = links_.Dial(stage_.history().fresh_session, Style::kCallback,
                              kLongestQuiet);
  if (end == kNone) return;
  wait(
      [&] {
        return links_.endpoint(end).info().state != EndpointState::kConnecting;
      },
      absl::InfiniteDuration());
  Start(end, {.action = Action::kSignal}, kRecoveryTime);
}

// Waits for as long as the model finds something missing that may yet come.
void Epilogue::AwaitDelivery() {
  History& history = stage_.history();
  for (absl::Duration time = stage_.testbed().QuietTime();; time *= 6) {
    AwaitQuiet(std::min(time, kLongestQuiet), [this] { Drain(); });
    history.drained = history.Next();
    if (time >= kLongestQuiet || IsComplete(stage_.workload(), history)) return;
  }
}

}  // namespace faultline::workloads
