#include "verbs_sim/device/wire.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/qp.h"
#include "verbs_sim/wire/address.h"

namespace faultline::sim::nic {
namespace {

bool IsLive(const Port& port) {
  return port.up && !port.device->dead && !port.node->crashed;
}

// Whether what has left `from` can enter `to`.
bool Admits(const Port& to, const Port& from) {
  const std::vector<HostId>& cut = from.node->cut_off_from;
  return IsLive(to) && to.infiniband == from.infiniband &&
         to.SharesFabricWith(from) &&
         (cut.empty() ||
          std::find(cut.begin(), cut.end(), to.node->id) == cut.end());
}

PacketKind KindOf(const Headers& headers) {
  if (headers.role == PacketRole::kRequest) return PacketKind::kRequest;
  if (headers.role == PacketRole::kResponse) return PacketKind::kResponse;
  if (headers.syndrome == kAck) return PacketKind::kAck;
  return IsRnrNak(headers.syndrome) ? PacketKind::kRnrNak : PacketKind::kNak;
}

void TracePacket(const Qp& qp, const Path& path, const Headers& headers,
                 uint64_t bytes, const TraceField* extra) {
  std::vector<TraceField> fields = {{"qp", qp.name},
                                    {"qpn", int64_t{qp.number}},
                                    {"dest_qpn", int64_t{headers.dest_qpn}}};
  if (path.destination != nullptr) {
    fields.push_back({"to", path.destination->node->name});
  }
  const std::string source = FormatGid(path.source_gid);
  const std::string destination = FormatGid(path.attr.grh.dgid);
  if (path.attr.is_global != 0) {
    fields.push_back({"sgid", source});
    fields.push_back({"dgid", destination});
  }
  fields.push_back({"opcode", int64_t{WireOpcode(headers)}});
  fields.push_back({"psn", int64_t{headers.psn}});
  if (bytes != 0) fields.push_back({"bytes", static_cast<int64_t>(bytes)});
  if (headers.role != PacketRole::kRequest) {
    fields.push_back({"syndrome", int64_t{headers.syndrome}});
    fields.push_back({"msn", int64_t{headers.msn}});
  } else if (headers.first && (IsWrite(headers.operation) ||
                               headers.operation == IBV_WR_RDMA_READ)) {
    fields.push_back({"length", int64_t{headers.length}});
  }
  if (extra != nullptr) fields.push_back(*extra);
  Trace(qp.process, "packet", std::move(fields));
}

void TraceFate(const Qp& qp, const Packet& packet, const PacketFate& fate) {
  absl::string_view word;
  if (fate.delay > absl::ZeroDuration()) word = "delayed";
  if (fate.duplicate) word = "duplicated";
  if (fate.drop) word = "dropped";
  const TraceField field = {"fate", word};
  TracePacket(qp, packet.path, packet, packet.payload.size(),
              word.empty() ? nullptr : &field);
}

}  // namespace

void TraceWhole(const Qp& qp, Headers headers, uint64_t bytes) {
  headers.dest_qpn = qp.attr.dest_qpn;
  const TraceField mtu = {"mtu", int64_t{qp.attr.mtu}};
  TracePacket(qp, qp.attr.path, headers, bytes, bytes == 0 ? nullptr : &mtu);
}

// A packet on its way.
class Wire::Flight final : public Timer {
 public:
  explicit Flight(Wire& wire) : wire_(wire) {}

  void Fire() override {
    wire_.Arrive(packet);
    wire_.idle_flights_.push_back(this);
  }

  Packet packet;

 private:
  Wire& wire_;
};

Wire::Wire(Network& network) : network_(network) {}
Wire::~Wire() = default;

bool Wire::Carries(const Path& path) {
  return path.destination != nullptr && IsLive(*path.source) && !path.cut() &&
         Admits(*path.destination, *path.source);
}

Packet& Wire::Draft(const Qp& qp) {
  static_cast<Headers&>(draft_) = {.service = qp.type,
                                   .dest_qpn = qp.attr.dest_qpn};
  draft_.path = qp.attr.path;
  draft_.source_qpn = qp.number;
  draft_.pkey = qp.pkey();
  draft_.sender = qp.incarnation;
  draft_.meant_for = qp.peer;
  draft_.payload.clear();
  return draft_;
}

Nanos Wire::Occupy(Port& port, uint64_t bytes) {
  const uint64_t bandwidth = port.device->profile.bandwidth;
  if (port.last.bytes != bytes || port.last.bandwidth != bandwidth) {
    port.last = {bytes, bandwidth,
                 static_cast<Nanos>(bytes * kSecond / bandwidth)};
  }
  const Nanos time = port.last.time;
  const Nanos now = network_.core().now();
  port.busy_until = std::max(port.busy_until, now) + time;
  // A NIC takes turns between QPs, so nothing short waits for a long message.
  constexpr uint64_t kLongestBurst = uint64_t{kBurstPackets} * 4096;
  if (bytes > kLongestBurst) return port.busy_until;
  port.packets_until = std::max(port.packets_until, now) + time;
  return port.packets_until;
}

Nanos Wire::Send(const Qp& qp, Nanos& last_arrival) {
  const Path& path = draft_.path;
  const Nanos departure =
      Occupy(*path.source, draft_.payload.size() + kHeaderBytes);
  Nanos arrival = departure + static_cast<Nanos>(qp.profile().latency);
  if (draft_.first) arrival += network_.Jitter(qp.device);
  last_arrival = arrival = std::max(arrival, last_arrival);

  PacketFate fate;
  if (network_.WantsPackets()) {
    fate = network_.faults().OnPacket({.at = qp.Site(path.destination),
                                       .kind = KindOf(draft_),
                                       .opcode = draft_.operation,
                                       .psn = draft_.psn});
    arrival = TimeAfter(arrival, fate.delay);
  }
  const bool to_group = qp.type == IBV_QPT_UD && path.attr.is_global != 0 &&
                        draft_.dest_qpn == kMulticastQpn;
  fate.drop |= to_group ? !IsLive(*path.source) || path.cut() : !Carries(path);
  ++network_.counters().packets;
  if (qp.core.tracing()) TraceFate(qp, draft_, fate);
  if (fate.drop) {
    ++network_.counters().packets_lost;
    return departure;
  }
  for (int copies = fate.duplicate ? 2 : 1; copies > 0; --copies) {
    if (!to_group) {
      Launch(path.destination, draft_.dest_qpn, arrival);
    } else if (const Group* group = FindGroup(path.attr.grh.dgid)) {
      for (const Qp* member : group->members) {
        if (member->receiving()) {
          Launch(member->attr.port, member->number, arrival);
        }
      }
    }
  }
  return departure;
}

void Wire::Launch(Port* destination, uint32_t qpn, Nanos arrival) {
  if (idle_flights_.empty()) {
    flights_.push_back(std::make_unique<Flight>(*this));
    idle_flights_.push_back(flights_.back().get());
  }
  Flight& flight = *idle_flights_.back();
  idle_flights_.pop_back();
  Packet& packet = flight.packet = draft_;
  packet.path.destination = destination;
  packet.dest_qpn = qpn;
  if (packet.service == IBV_QPT_UD) {
    const Qp* holder = destination->device->qps.Find(qpn);
    packet.meant_for = holder == nullptr ? 0 : holder->incarnation;
  }
  network_.core().scheduler().Set(flight, arrival);
}

void Wire::Arrive(const Packet& packet) {
  const Path& path = packet.path;
  if (!Admits(*path.destination, *path.source)) {
    ++network_.counters().packets_lost;
    return;
  }
  Qp* qp = path.destination->device->qps.Find(packet.dest_qpn);
  if (qp == nullptr || !qp->receiving() || qp->type != packet.service ||
      qp->attr.port != path.destination) {
    return;
  }
  if (!PkeysMatch(packet.pkey, qp->pkey())) {
    ++network_.counters().packets_lost;
    return qp->Explain(absl::StrFormat(
        "dropped a packet with the P_Key %#06x, since its own is %#06x",
        packet.pkey, qp->pkey()));
  }
  // A connected QP checks where a packet comes from, but not from which QP: the
  // headers do not say.
  const Path& back = qp->attr.path;
  if (qp->type != IBV_QPT_UD &&
      (back.destination != path.source || back.gid_type != path.gid_type ||
       back.cut())) {
    return;
  }
  if (packet.role == PacketRole::kRequest) {
    qp->responder.Receive(packet);
  } else {
    qp->requester.Receive(packet);
  }
}

const Wire::Group* Wire::FindGroup(const ibv_gid& gid) const {
  for (const Group& group : groups_) {
    if (SameGid(group.gid, gid)) return &group;
  }
  return nullptr;
}

void Wire::Join(Qp& qp, const ibv_gid& gid) {
  Leave(qp, gid);  // Joining twice is joining once.
  if (FindGroup(gid) == nullptr) groups_.push_back({gid, {}});
  groups_[FindGroup(gid) - groups_.data()].members.push_back(&qp);
  ++qp.groups_joined;
}

bool Wire::Leave(Qp& qp, const ibv_gid& gid) {
  const Group* found = FindGroup(gid);
  if (found == nullptr) return false;
  const auto group = groups_.begin() + (found - groups_.data());
  if (std::erase(group->members, &qp) == 0) return false;
  if (group->members.empty()) groups_.erase(group);
  --qp.groups_joined;
  return true;
}

void Wire::LeaveAll(Qp& qp) {
  for (size_t i = groups_.size(); i-- > 0;) Leave(qp, groups_[i].gid);
}

}  // namespace faultline::sim::nic
