#include "tests/workloads/script_writer.h"

#include <algorithm>
#include <utility>

#include "tests/workloads/payload.h"

namespace faultline::workloads {
namespace {

constexpr size_t kHeaderBytes = 40;

bool HasCallback(const Step& step) {
  if (step.style == Style::kInjected || step.style == Style::kBlocking) {
    return false;
  }
  return step.action <= Action::kFlush || step.action == Action::kRevoke ||
         step.action == Action::kDeregister || step.action == Action::kPost;
}

bool MayBlock(const Step& step) {
  return step.style == Style::kBlocking ||
         step.action == Action::kCloseContext || step.action >= Action::kJoin;
}

}  // namespace

ScriptWriter::ScriptWriter(Choices& choices, const Features& features,
                           std::vector<size_t> edges, Workload& workload)
    : choices_(choices),
      features_(features),
      edges_(std::move(edges)),
      workload_(workload),
      last_route_{0, workload.links[0].dialer, workload.links[0].acceptor} {
  using Writer = ScriptWriter;
  const auto add = [&](bool wanted, int weight, Move move) {
    if (wanted) moves_.insert(moves_.end(), weight, move);
  };
  const bool group = workload.setup == Workload::Setup::kGroup;
  add(true, 8, &Writer::Message);
  add(true, 2, &Writer::Pause);
  add(features.Has(Feature::kActiveMessages), 3, &Writer::ActiveMessage);
  // A group's barrier uses the signals.
  add(features.Has(Feature::kSignals) && !group, 3, &Writer::Signal);
  add(features.Has(Feature::kOneSided), 6, &Writer::Transfer);
  add(features.Has(Feature::kAtomics), 3, &Writer::Atomic);
  add(features.Has(Feature::kFlushes), 3, &Writer::Flush);
  add(features.Has(Feature::kTimeouts), 1, &Writer::Cancel);
  add(features.Has(Feature::kCallbacks), 1, &Writer::Post);
  add(features.Has(Feature::kRevokes), 3, &Writer::Revoke);
  add(features.Has(Feature::kEndpointCloses), 2, &Writer::CloseEndpoint);
  add(features.Has(Feature::kContextCloses), 1, &Writer::CloseContext);
  add(features.Has(Feature::kBusyHosts), 2, &Writer::Busy);
  add(features.Has(Feature::kBadClients) && !group, 1, &Writer::BadClients);
  add(group, 3, &Writer::Collective);
  add(features.Has(Feature::kBrokenConnections), 2, &Writer::BreakConnection);
  add(features.Has(Feature::kLossyFabric), 2, &Writer::DisturbFabric);
  add(features.Has(Feature::kLateCompletions), 1, &Writer::DisturbCompletions);
  add(features.Has(Feature::kStuckQps), 1, &Writer::StickQps);
}

void ScriptWriter::WriteMove() {
  const Move move = moves_[choices_.Choose(moves_.size())];
  (this->*move)(DrawRoute());
}

bool ScriptWriter::Uses(Feature feature, uint32_t one_in) {
  // Always drawn, so that turning a feature off shifts no later choice.
  return choices_.OneIn(one_in) && features_.Has(feature);
}

ScriptWriter::Route ScriptWriter::DrawRoute() {
  const int index = choices_.Choose(workload_.links.size());
  const Link& link = workload_.links[index];
  const int from = choices_.Pick({link.dialer, link.acceptor});
  if (choices_.OneIn(2)) last_route_ = {index, from, link.Other(from)};
  return last_route_;
}

size_t ScriptWriter::DrawSize(Route route) {
  const auto around = [&](size_t edge) {
    return std::max<size_t>(edge + choices_.Pick({1, 0, 2}), 1) - 1;
  };
  const size_t buffer =
      std::min(RegularLane(workload_.hosts[route.from].options).buffer_bytes,
               RegularLane(workload_.hosts[route.to].options).buffer_bytes);
  switch (choices_.Below(10)) {
    case 0:
      return 8 + choices_.Below(56);
    case 1:
      return choices_.Below(9);
    case 2:
    case 3:
      return choices_.Below(300);
    case 4:
      return around(edges_[choices_.Choose(edges_.size())]);
    case 5: {
      const size_t edge = edges_[choices_.Choose(edges_.size())];
      return around(std::max(edge, kHeaderBytes) - kHeaderBytes);
    }
    case 6:
      return around(buffer - kHeaderBytes);
    case 7:
      return choices_.Choose(buffer - kHeaderBytes);
    case 8:
      return buffer + choices_.Below(3000);
    default:
      return choices_.Choose(choices_.OneIn(16) ? kLargestPayload : 20000);
  }
}

absl::Duration ScriptWriter::DrawDuration() {
  const absl::Duration duration = absl::Microseconds(choices_.Pick(
      {20, 2, 200, 2'000, 30'000, 300'000, 1'000'000, 3'000'000}));
  return features_.nic() == Nic::kSimulated
             ? duration
             : std::min(duration, absl::Milliseconds(30));
}

int ScriptWriter::DrawRegionOf(int host) {
  return choices_.Choose(workload_.hosts[host].regions.size());
}

uint64_t ScriptWriter::NewTag() { return kUniqueTag | ++tags_ << 16; }

Step ScriptWriter::DrawOperation(Action action, int host, int link) {
  Step step = {.action = action, .link = link};
  step.pace = choices_.Pick(
      {Pace::kAwaitResult, Pace::kGoOn, Pace::kGoOn, Pace::kProgressOnce});
  step.style = choices_.Pick({Style::kCallback, Style::kCallback,
                              Style::kOnRelease, Style::kOwningCallback});
  if (Uses(Feature::kBursts, 2)) {
    step.count =
        choices_.OneIn(8) ? 30 + choices_.Below(120) : 2 + choices_.Below(18);
    step.more = choices_.OneIn(2);
  }
  if (Uses(Feature::kRegionBuffers, 2) || Uses(Feature::kGpuMemory, 3)) {
    step.buffer_region = DrawRegionOf(host);
  }
  if (Uses(Feature::kTimeouts, 4)) step.timeout = DrawDuration();
  if (Uses(Feature::kCallbacks, 4)) step.reposts = choices_.Pick({1, 3, 12});
  return step;
}

void ScriptWriter::MaybeInject(Step& step, Route route) {
  if (!Uses(Feature::kInjection, 2)) return;
  step.style = Style::kInjected;
  step.timeout.reset();
  step.reposts = 0;
  if (Uses(Feature::kMisuse, 4)) return;
  for (int host : {route.from, route.to}) {
    const size_t buffer =
        RegularLane(workload_.hosts[host].options).buffer_bytes;
    step.size = std::min(step.size, buffer - kHeaderBytes);
  }
}

Step ScriptWriter::DrawReceive(const Step& send, Route route) {
  Step step = DrawOperation(Action::kReceive, route.to, route.link);
  if (!choices_.OneIn(4)) step.count = send.count;
  step.size = send.size + choices_.Pick({0, 1, 100, 9000});
  if (choices_.OneIn(8)) step.size = choices_.Choose(send.size + 1);
  step.tag = send.tag;
  step.matching_context = send.matching_context;
  if (choices_.OneIn(3)) step.link = kNone;
  if (Uses(Feature::kWildcards, 2)) {
    step.ignore = choices_.Pick<uint64_t>({~uint64_t{0}, 1, 2});
  }
  // The model knows a message by its first bytes, or else by its tag.
  if (step.ignore != 0 || !(step.tag & kUniqueTag)) {
    step.size = std::max(step.size, kIdBytes);
  }
  if (Uses(Feature::kWildcards, 4)) {
    step.action = choices_.Pick({Action::kProbe, Action::kClaim});
    // A claimed message would be lost if its receive were refused.
    if (step.action == Action::kClaim &&
        (step.pace == Pace::kGoOn || features_.Has(Feature::kGpuMemory))) {
      step.buffer_region = kNone;
    }
  } else if (step.timeout && choices_.OneIn(3)) {
    step.style = Style::kBlocking;
    step.count = 1;
  }
  return step;
}

Step ScriptWriter::DrawAccess(Action action, Route route) {
  Step step = DrawOperation(action, route.from, route.link);
  step.region = DrawRegionOf(route.to);
  if (Uses(Feature::kRevokes, 4)) step.key_age = choices_.Pick({1, 2, 256});
  if (action >= Action::kAdd) return step;
  const size_t room = workload_.hosts[route.to].regions[step.region].size;
  step.offset = kAtomicBytes + choices_.Pick({0, 0, 1, 100});
  step.size = std::min(DrawSize(route), room - step.offset);
  if (Uses(Feature::kMisuse, 16)) step.offset = size_t{1} << 30;
  return step;
}

void ScriptWriter::Write(int host, Step step) {
  std::vector<Step>& script = workload_.hosts[host].script;
  const bool nested = Uses(Feature::kCallbacks, 3) && !script.empty() &&
                      HasCallback(script.back()) && !MayBlock(step);
  (nested ? script.back().in_callback : script).push_back(std::move(step));
}

void ScriptWriter::WriteEverywhere(const Step& step) {
  for (HostSpec& host : workload_.hosts) host.script.push_back(step);
}

void ScriptWriter::WriteFault(int host, int link, Fault fault) {
  // Hosts run their scripts at their own speeds.
  if (!choices_.OneIn(4)) WriteEverywhere({.action = Action::kMeet});
  Write(host, {.action = Action::kFault,
               .link = link,
               .fault = fault,
               .skip = choices_.Pick({0, 0, 1, 2, 5}),
               .duration = absl::Milliseconds(
                   choices_.Pick({500, 1, 20, 100, 2000, 6000}))});
  WriteEverywhere({.action = Action::kMeet});
}

void ScriptWriter::Message(Route route) {
  if (Uses(Feature::kSelfSends, 4)) route = {kSelf, route.from, route.from};
  Step send = DrawOperation(Action::kSend, route.from, route.link);
  send.size = DrawSize(route);
  if (send.size > 20000) send.count = std::min(send.count, 3);
  send.synchronous = choices_.OneIn(8);
  if (choices_.OneIn(6)) send.pieces = 1 + choices_.Below(11);
  MaybeInject(send, route);
  if (send.style == Style::kInjected) send.synchronous = false;
  // While it says "try again", a callback's send would overtake it unseen.
  if (send.timeout && send.pieces == 0 && choices_.OneIn(3) &&
      !features_.Has(Feature::kCallbacks)) {
    send.style = Style::kBlocking;
    send.count = 1;
  }
  send.tag = choices_.Pick({0, 0, 1, 2});
  if (choices_.OneIn(6) || send.size < kIdBytes) send.tag = NewTag();
  if (Uses(Feature::kWildcards, 3)) {
    send.matching_context = choices_.Choose(kMatchingContexts);
  }
  const bool unread = Uses(Feature::kAbsentReceivers, 2) ||
                      Uses(Feature::kAbsentReceivers, 2) || choices_.OneIn(10);
  if (!choices_.OneIn(20)) Write(route.from, send);
  if (!unread) Write(route.to, DrawReceive(send, route));
}

void ScriptWriter::ActiveMessage(Route route) {
  if (Uses(Feature::kSelfSends, 4)) route = {kSelf, route.from, route.from};
  Step step = DrawOperation(Action::kSendActive, route.from, route.link);
  step.size = DrawSize(route) % 2048;
  MaybeInject(step, route);
  Write(route.from, step);
}

void ScriptWriter::Signal(Route route) {
  Step signal = DrawOperation(Action::kSignal, route.from, route.link);
  MaybeInject(signal, route);
  Write(route.from, signal);
  Step expect = DrawOperation(Action::kExpectSignal, route.to, route.link);
  expect.count = signal.count;
  expect.wrong_cookie = Uses(Feature::kMisuse, 8);
  if (!Uses(Feature::kAbsentReceivers, 2)) Write(route.to, expect);
}

void ScriptWriter::Transfer(Route route) {
  Step step = DrawAccess(choices_.Pick({Action::kPut, Action::kPut,
                                        Action::kGet, Action::kPutAndNotify}),
                         route);
  if (step.action != Action::kGet) MaybeInject(step, route);
  Write(route.from, step);
  if (step.action != Action::kPutAndNotify) return;
  Step expect =
      DrawOperation(Action::kExpectNotification, route.to, route.link);
  expect.count = step.count;
  expect.wrong_cookie = Uses(Feature::kMisuse, 8);
  if (!Uses(Feature::kAbsentReceivers, 2)) Write(route.to, expect);
}

void ScriptWriter::Atomic(Route route) {
  Step step = DrawAccess(
      choices_.Pick({Action::kFetchAdd, Action::kAdd, Action::kCompareSwap}),
      route);
  if (step.action == Action::kAdd) MaybeInject(step, route);
  Write(route.from, step);
}

void ScriptWriter::Flush(Route route) {
  Step step = DrawOperation(Action::kFlush, route.from,
                            choices_.Pick({route.link, kNone}));
  step.count = std::min(step.count, 3);
  Write(route.from, step);
}

void ScriptWriter::Cancel(Route route) {
  Write(route.to, {.action = Action::kCancel, .skip = choices_.Below(4)});
}

void ScriptWriter::Post(Route route) {
  Write(route.from, {.action = Action::kPost, .pace = Pace::kGoOn});
}

void ScriptWriter::Revoke(Route route) {
  const int region = DrawRegionOf(route.to);
  if (Uses(Feature::kStuckRegions, 2)) {
    WriteFault(route.to, route.link,
               choices_.Pick({Fault::kRefuseDereg, Fault::kSlowDereg}));
  }
  for (int left = choices_.Pick({1, 2, 3}); left > 0; --left) {
    Step step = {.region = region};
    step.action =
        choices_.Pick({Action::kRevoke, Action::kRevoke, Action::kRevoke,
                       Action::kTakeKey, Action::kDeregister});
    step.pace = choices_.Pick({Pace::kAwaitResult, Pace::kGoOn});
    // NICs reuse an rkey after 256 registrations.
    if (step.action == Action::kRevoke && choices_.OneIn(80)) {
      step.count = 255 + choices_.Below(8);
      step.pace = Pace::kAwaitResult;
    }
    Write(route.to, step);
    if (step.action == Action::kDeregister && choices_.OneIn(2)) {
      Write(route.to, {.action = Action::kRegister, .region = region});
    }
  }
  if (choices_.OneIn(2)) return;
  WriteEverywhere({.action = Action::kMeet});
  Transfer(route);
}

void ScriptWriter::CloseEndpoint(Route route) {
  Step close = {.action = Action::kCloseEndpoint, .link = route.link};
  close.style = choices_.Pick({Style::kCallback, Style::kInjected});
  close.pace = choices_.Pick({Pace::kAwaitResult, Pace::kGoOn});
  if (choices_.OneIn(2)) close.timeout = absl::ZeroDuration();
  if (choices_.OneIn(4)) close.timeout = DrawDuration();
  const Link& link = workload_.links[route.link];
  // Churn: connections come and go faster than their completions.
  for (int left = choices_.OneIn(12) ? 6 : 1; left > 0; --left) {
    Write(choices_.Pick({route.from, route.to}), close);
    if (workload_.setup == Workload::Setup::kGroup || choices_.OneIn(3)) return;
    Write(link.dialer, {.action = Action::kConnect, .link = route.link});
    if (choices_.OneIn(2)) WriteEverywhere({.action = Action::kMeet});
  }
}

void ScriptWriter::CloseContext(Route route) {
  Step step = {.action = Action::kCloseContext};
  step.timeout = choices_.Pick(
      {absl::Seconds(5), absl::ZeroDuration(), absl::Microseconds(50)});
  // The second time, a context that has closed is destroyed.
  step.count = choices_.Pick({1, 2});
  Write(route.from, step);
}

void ScriptWriter::Pause(Route route) {
  if (choices_.OneIn(2)) {
    Write(route.from, {.action = Action::kIdle, .duration = DrawDuration()});
  }
  if (!choices_.OneIn(3)) WriteEverywhere({.action = Action::kMeet});
}

void ScriptWriter::Busy(Route route) {
  if (choices_.OneIn(2)) WriteEverywhere({.action = Action::kMeet});
  Write(route.to, {.action = Action::kBusy, .duration = DrawDuration()});
}

void ScriptWriter::BadClients(Route route) {
  Write(route.from, {.action = Action::kBadClients,
                     .link = route.link,
                     .count = choices_.OneIn(6) ? 60 : 1,
                     .size = choices_.Pick<size_t>({64, 0, 3})});
}

void ScriptWriter::Collective(Route route) {
  WriteEverywhere(
      {.action = choices_.Pick({Action::kBarrier, Action::kAllGather}),
       .size = DrawSize(route) % 10000});
}

void ScriptWriter::BreakConnection(Route route) {
  // More than once, as a peer that keeps on reconnecting.
  for (int left = choices_.Pick({1, 1, 1, 3}); left > 0; --left) {
    WriteFault(choices_.Pick({route.from, route.from, route.to}), route.link,
               choices_.Pick({Fault::kFailSend, Fault::kFailSend,
                              Fault::kFailReceive, Fault::kPortFlap}));
    if (left > 1) Message(route);
  }
}

void ScriptWriter::DisturbFabric(Route route) {
  WriteFault(choices_.Pick({route.from, route.from, route.to}), route.link,
             choices_.Pick({Fault::kDropPacket, Fault::kDelayPacket,
                            Fault::kDelayPacket, Fault::kPartition}));
}

void ScriptWriter::DisturbCompletions(Route route) {
  WriteFault(choices_.Pick({route.from, route.to}), route.link,
             choices_.Pick({Fault::kDelayCompletion, Fault::kDropCompletion}));
}

void ScriptWriter::StickQps(Route route) {
  WriteFault(
      choices_.Pick({route.to, route.to, route.from}), route.link,
      choices_.Pick({Fault::kStuckQps, Fault::kStuckQps, Fault::kSlowQpStop}));
}

}  // namespace faultline::workloads
