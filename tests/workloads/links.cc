#include "tests/workloads/links.h"

#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tests/workloads/payload.h"

namespace faultline::workloads {

// A handshake that goes from one context to the other by Post.
struct Links::Carrier {
  int session = kNone;
  EndpointId ids[2] = {};
};

Links::Links(Stage& stage, int host)
    : stage_(stage),
      host_(host),
      end_of_link_(stage.workload().links.size(), kNone) {
  stage.seat(host).links = this;
}

void Links::Start() {
  context().Watch([this](const Endpoint& endpoint, const EndpointInfo& info) {
    Note(endpoint, info);
  });
  self_ = Bind(context().self(), stage_.AddSession(kNone, host_, host_));
  if (stage_.workload().setup == Workload::Setup::kGroup) return;
  Call& call = stage_.BeginCall(Action::kOpen, host_);
  const absl::StatusOr<std::string> address =
      context().Listen(stage_.testbed().ListenAddress(host_),
                       [this](const Endpoint& endpoint) { Accept(endpoint); });
  stage_.Reply(call, address.status());
  stage_.seat(host_).address = address.value_or("");
}

int Links::EndOf(int link) const {
  return link == kSelf ? self_ : end_of_link_[link];
}

bool Links::IsPending(int link) const {
  if (link < 0) return false;
  const int end = end_of_link_[link];
  if (end == kNone ||
      stage_.history().ends[end].session != stage_.SessionOf(link)) {
    return true;
  }
  const EndpointState state = endpoints_.at(end).info().state;
  return state == EndpointState::kConnecting ||
         state == EndpointState::kReconnecting;
}

std::vector<int> Links::Ends() const {
  std::vector<int> ends;
  for (const auto& [end, endpoint] : endpoints_) {
    if (stage_.history().ends[end].session != kNone) ends.push_back(end);
  }
  return ends;
}

int Links::PeerOf(int end) const {
  const History& history = stage_.history();
  const Session& session = history.sessions[history.ends[end].session];
  return session.hosts[session.hosts[0] == host_ ? 1 : 0];
}

int Links::Know(const Endpoint& endpoint) {
  std::deque<End>& ends = stage_.history().ends;
  const auto [entry, is_new] =
      end_of_id_.try_emplace(endpoint.id(), ends.size());
  if (is_new) {
    ends.push_back({.host = host_,
                    .id = endpoint.id(),
                    .accepted = endpoint.info().accepted});
    endpoints_.emplace(entry->second, endpoint);
  }
  return entry->second;
}

void Links::Note(const Endpoint& endpoint, const EndpointInfo& info) {
  History& history = stage_.history();
  const int index = Know(endpoint);
  End& end = history.ends[index];
  end.changes.push_back(
      {history.Next(), info.state, info.generation, info.status});
  // No put of an earlier connection may land from now on.
  if (info.state == EndpointState::kReady && info.generation > 1 &&
      end.session != kNone) {
    stage_.SightRegionsOf(host_);
    stage_.SightRegionsOf(PeerOf(index));
  }
}

int Links::Bind(const Endpoint& endpoint, int session) {
  History& history = stage_.history();
  const int end = Know(endpoint);
  history.ends[end].session = session;
  const int link = stage_.LinkOf(session);
  if (link != kNone && (end_of_link_[link] == kNone ||
                        history.ends[end_of_link_[link]].session <= session)) {
    end_of_link_[link] = end;
  }
  return end;
}

// The greeting is a session's number, or "h" and that of a ConnectMany's host.
void Links::Accept(const Endpoint& endpoint) {
  absl::string_view greeting = endpoint.info().greeting;
  const bool names_host = absl::ConsumePrefix(&greeting, "h");
  int number = 0;
  if (!absl::SimpleAtoi(greeting, &number)) {
    stage_.Reply(stage_.BeginCall(Action::kOpen, host_),
                 absl::DataLossError("a greeting has changed on its way"));
    return;
  }
  Bind(endpoint, names_host ? FirstSessionWith(number) : number);
}

int Links::FirstSessionWith(int peer) const {
  const std::vector<Link>& links = stage_.workload().links;
  for (size_t i = 0; i < links.size(); ++i) {
    if (std::minmax(links[i].dialer, links[i].acceptor) ==
        std::minmax(host_, peer)) {
      return static_cast<int>(i);
    }
  }
  return kNone;
}

void Links::Connect(const Step& step) {
  const Link& link = stage_.workload().links[step.link];
  const int session = stage_.AddSession(step.link, host_, link.acceptor);
  if (!link.carried) {
    Dial(session, step.style, std::nullopt);
    return;
  }
  const auto carrier = std::make_shared<Carrier>(Carrier{session});
  const Seat& other = stage_.seat(link.acceptor);
  if (other.context != nullptr) {
    other.context->Post(
        [carrier, links = other.links] { links->ConnectOver(carrier, 1); });
  }
  ConnectOver(carrier, 0);
}

int Links::Dial(int session, Style style,
                std::optional<absl::Duration> timeout) {
  const std::string& address =
      stage_.seat(stage_.history().sessions[session].hosts[1]).address;
  if (address.empty()) return kNone;
  const ConnectOptions options = {timeout, absl::StrCat(session)};
  Call& call = stage_.BeginCall(Action::kConnect, host_, session);
  const absl::StatusOr<Endpoint> endpoint =
      style == Style::kBlocking ? context().ConnectAndWait(address, options)
                                : context().Connect(address, options);
  stage_.Reply(call, endpoint.status());
  return endpoint.ok() ? Bind(*endpoint, session) : kNone;
}

void Links::ConnectOver(const std::shared_ptr<Carrier>& carrier, int side) {
  const Seat& other =
      stage_.seat(stage_.history().sessions[carrier->session].hosts[1 - side]);
  const auto send = [carrier, side, &other](absl::string_view bytes) {
    if (other.context == nullptr) return;
    other.context->Post([carrier, side, context = other.context.get(),
                         copy = std::string(bytes)] {
      // The endpoint may have ended, which its state shows.
      context->DeliverHandshake(carrier->ids[1 - side], copy).IgnoreError();
    });
  };
  Call& call = stage_.BeginCall(Action::kConnect, host_, carrier->session);
  const absl::StatusOr<Endpoint> endpoint =
      context().ConnectOver({.initiator = side == 0, .send = send});
  stage_.Reply(call, endpoint.status());
  if (!endpoint.ok()) return;
  carrier->ids[side] = endpoint->id();
  Bind(*endpoint, carrier->session);
}

const Call* Links::ConnectMany(const Step& step) {
  std::vector<std::string> addresses;
  std::vector<int> sessions;
  const std::vector<Link>& links = stage_.workload().links;
  for (int i = 0; i < std::ssize(links); ++i) {
    const bool mine = links[i].dialer == host_ || links[i].acceptor == host_;
    const std::string& address = stage_.seat(links[i].Other(host_)).address;
    if (mine && (step.link == kNone || step.link == i) && !address.empty()) {
      addresses.push_back(address);
      sessions.push_back(i);
    }
  }
  if (addresses.empty()) return nullptr;
  Call& call = stage_.BeginCall(Action::kConnectMany, host_);
  context().ConnectMany(
      addresses, {.greeting = absl::StrCat("h", host_)},
      [this, &call, sessions](const std::vector<PeerResult>& results,
                              const absl::Status& summary) {
        stage_.Reply(call, summary);
        for (size_t i = 0; i < results.size(); ++i) {
          const auto known = end_of_id_.find(results[i].endpoint);
          if (known == end_of_id_.end()) continue;
          Bind(endpoints_.at(known->second), sessions.at(i));
        }
      });
  call.returned = stage_.history().Next();
  return &call;
}

const Call* Links::Close(const Step& step) {
  const int end = EndOf(step.link);
  if (end == kNone) return nullptr;
  Call& call = stage_.BeginCall(Action::kCloseEndpoint, host_, end);
  Tick& closed = stage_.history().ends[end].closed;
  closed = std::min(closed, call.started);
  call.duration =
      step.timeout.value_or(stage_.options(host_).connections.close_timeout);
  call.wants_reply = step.style != Style::kInjected;
  if (call.wants_reply) {
    endpoint(end).Close(step.timeout,
                        [this, &call](const absl::Status& status) {
                          stage_.Reply(call, status);
                          if (status.ok()) stage_.SightRegionsOf(host_);
                        });
  } else {
    endpoint(end).Close(step.timeout);
  }
  call.returned = stage_.history().Next();
  return call.wants_reply ? &call : nullptr;
}

void Links::JoinGroup() {
  const int size = static_cast<int>(stage_.workload().hosts.size());
  Call& call = stage_.BeginCall(Action::kJoin, host_);
  absl::StatusOr<Group> group =
      Group::Join(context(), {.rank = host_,
                              .size = size,
                              .root_address = stage_.testbed().GroupAddress()});
  stage_.Reply(call, group.status());
  if (!group.ok()) return;
  group_ = *std::move(group);
  for (int peer = 0; peer < size; ++peer) {
    const int session = FirstSessionWith(peer);
    const Endpoint endpoint = group_->endpoint(peer);
    if (session != kNone && endpoint.id() != EndpointId{}) {
      Bind(endpoint, session);
    }
  }
}

void Links::Collective(const Step& step) {
  const int round = rounds_++;
  if (!group_) return;
  Call& call = stage_.BeginCall(step.action, host_, round);
  if (step.action == Action::kBarrier) {
    stage_.Reply(call, group_->Barrier());
    return;
  }
  call.contribution =
      std::string(Noise(round * group_->size() + host_, step.size));
  auto gathered = group_->AllGather(call.contribution);
  stage_.Reply(call, gathered.status());
  if (gathered.ok()) call.gathered = *std::move(gathered);
}

}  // namespace faultline::workloads
