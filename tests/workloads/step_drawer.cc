#include "tests/workloads/step_drawer.h"

#include <algorithm>

#include "tests/workloads/payload.h"

namespace faultline::workloads {
namespace {

// What an eager message takes of its buffer, beside the payload.
constexpr size_t kHeaderBytes = 40;

}  // namespace

size_t StepDrawer::EagerLimit(Route route) const {
  return std::min(RegularLane(workload_.hosts[route.from].options).buffer_bytes,
                  RegularLane(workload_.hosts[route.to].options).buffer_bytes) -
         kHeaderBytes;
}

bool StepDrawer::Uses(Feature feature, uint32_t one_in) {
  // Always drawn, so that turning a feature off shifts no later choice.
  return choices_.OneIn(one_in) && features_.Has(feature);
}

size_t StepDrawer::DrawSize(Route route) {
  const auto around = [&](size_t edge) {
    return std::max<size_t>(edge + choices_.Pick({1, 0, 2}), 1) - 1;
  };
  const size_t eager = EagerLimit(route);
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
      return around(eager);
    case 7:
      return choices_.Choose(eager);
    case 8:
      return eager + choices_.Below(3000);
    default:
      return choices_.Choose(choices_.OneIn(16) ? kLargestPayload : 20000);
  }
}

absl::Duration StepDrawer::DrawDuration() {
  const absl::Duration duration = absl::Microseconds(choices_.Pick(
      {20, 2, 200, 2'000, 30'000, 300'000, 1'000'000, 3'000'000}));
  return features_.nic() == Nic::kSimulated
             ? duration
             : std::min(duration, absl::Milliseconds(30));
}

int StepDrawer::DrawRegionOf(int host) {
  return choices_.Choose(workload_.hosts[host].regions.size());
}

uint64_t StepDrawer::NewTag() { return kUniqueTag | ++tags_ << 16; }

Step StepDrawer::DrawOperation(Action action, int host, int link) {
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

void StepDrawer::MaybeInject(Step& step, Route route) {
  if (!Uses(Feature::kInjection, 2)) return;
  step.style = Style::kInjected;
  step.timeout.reset();
  step.reposts = 0;
  if (Uses(Feature::kMisuse, 4)) return;
  step.size = std::min(step.size, EagerLimit(route));
}

Step StepDrawer::DrawReceive(const Step& send, Route route) {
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

Step StepDrawer::DrawAccess(Action action, Route route) {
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

Step StepDrawer::DrawSend(Route route) {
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
  return send;
}

}  // namespace faultline::workloads
