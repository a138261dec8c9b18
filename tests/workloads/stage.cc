#include "tests/workloads/stage.h"

#include <poll.h>

#include <utility>

namespace faultline::workloads {

Stage::Stage(const Workload& workload, Testbed& testbed)
    : workload_(workload),
      testbed_(testbed),
      session_of_link_(workload.links.size(), kNone),
      seats_(workload.hosts.size()) {
  history_.hosts.resize(seats_.size());
  for (size_t host = 0; host < seats_.size(); ++host) {
    Seat& seat = seats_[host];
    seat.record = &history_.hosts[host];
    seat.backend = testbed.backend(static_cast<int>(host));
    seat.keys.resize(workload.hosts[host].regions.size());
    seat.alarm = seat.backend.platform->CreateAlarm().value();
  }
  if (workload.setup == Workload::Setup::kConnect) return;
  // Neither end begins these sessions by itself.
  for (size_t i = 0; i < workload.links.size(); ++i) {
    AddSession(static_cast<int>(i), workload.links[i].dialer,
               workload.links[i].acceptor);
  }
}

Stage::~Stage() {
  for (Seat& seat : seats_) seat.backend.platform->Close(seat.alarm);
}

char* Stage::Allocate(size_t size) {
  return memory_.emplace_back(new char[size]).get();
}

int Stage::AddRegion(int host, const RegionSpec& spec, RegionMemory memory) {
  history_.regions.push_back({.host = host, .size = spec.size});
  regions_.push_back({spec, memory});
  return static_cast<int>(regions_.size()) - 1;
}

int Stage::AddSession(int link, int dialer, int acceptor) {
  const int session = static_cast<int>(history_.sessions.size());
  history_.sessions.push_back({{dialer, acceptor}, history_.Next()});
  link_of_session_.push_back(link);
  if (link != kNone) session_of_link_[link] = session;
  return session;
}

Call& Stage::BeginCall(Action action, int host, int subject) {
  return history_.calls.emplace_back(
      Call{.action = action,
           .host = host,
           .subject = subject,
           .from_callback = seats_[host].callbacks > 0,
           .started = history_.Next()});
}

void Stage::Reply(Call& call, const absl::Status& status) {
  call.replies.push_back({history_.Next(), status});
}

void Stage::Sight(int region, size_t offset, size_t size) {
  const Tick now = history_.Next();
  history_.sightings.push_back(
      {region, offset,
       std::string(regions_[region].memory.contents + offset, size), now, now});
}

void Stage::SightRegionsOf(int host) {
  for (size_t i = 0; i < regions_.size(); ++i) {
    if (history_.regions[i].host == host) Sight(static_cast<int>(i));
  }
}

bool Stage::Await(int host, absl::FunctionRef<bool()> done,
                  absl::Duration limit) {
  Seat& seat = seats_[host];
  Platform& platform = *seat.backend.platform;
  const absl::Time deadline = platform.Now() + limit;
  while (true) {
    platform.SetAlarm(seat.alarm, absl::InfiniteFuture());
    if (done()) return true;
    if (platform.Now() >= deadline) return false;
    if (seat.open() &&
        (seat.context->Progress() > 0 || !seat.context->PrepareToWait())) {
      continue;
    }
    pollfd fds[] = {{seat.alarm, POLLIN, 0},
                    {seat.open() ? seat.context->fd() : -1, POLLIN, 0}};
    platform.Wait({fds, seat.open() ? 2u : 1u}, deadline, "the other hosts");
  }
}

void Stage::Wake(int host) {
  seats_[host].backend.platform->SetAlarm(seats_[host].alarm,
                                          absl::InfinitePast());
}

void Stage::Meet(int host, absl::FunctionRef<void()> meanwhile) {
  const size_t hosts = seats_.size();
  const size_t everyone = (arrivals_++ / hosts + 1) * hosts;
  if (arrivals_ == everyone) {
    for (size_t other = 0; other < hosts; ++other)
      Wake(static_cast<int>(other));
  }
  Await(
      host,
      [&] {
        meanwhile();
        return arrivals_ >= everyone;
      },
      absl::InfiniteDuration());
}

}  // namespace faultline::workloads
