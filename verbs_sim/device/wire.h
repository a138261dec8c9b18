// Carries packets between ports.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_WIRE_H_
#define FAULTLINE_VERBS_SIM_DEVICE_WIRE_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "verbs_sim/device/packet.h"
#include "verbs_sim/device/topology.h"

namespace faultline::sim::nic {

// A port sends one packet at a time, at its bandwidth. Switches have no limit.
class Wire {
 public:
  struct Group {
    ibv_gid gid;
    std::vector<Qp*> members;
  };

  explicit Wire(Network& network);
  ~Wire();

  // Whether a packet on this unicast path would arrive now.
  static bool Carries(const Path& path);

  // An empty request from `qp` to its peer. Fill it in, then call Send.
  Packet& Draft(const Qp& qp);
  // Returns when the draft leaves the port. Unless a fault delays it, it
  // arrives no sooner than `last_arrival`, which it updates: that keeps a flow
  // in order.
  Nanos Send(const Qp& qp, Nanos& last_arrival);
  // Returns when the port will have sent these bytes too.
  Nanos Occupy(Port& port, uint64_t bytes);

  // Multicast. A group exists while it has members.
  const std::vector<Group>& groups() const { return groups_; }
  const Group* FindGroup(const ibv_gid& gid) const;
  void Join(Qp& qp, const ibv_gid& gid);
  bool Leave(Qp& qp, const ibv_gid& gid);  // False if it was no member.
  void LeaveAll(Qp& qp);

 private:
  class Flight;

  void Launch(Port* destination, uint32_t qpn, Nanos arrival);
  void Arrive(const Packet& packet);

  Network& network_;
  Packet draft_;
  std::vector<std::unique_ptr<Flight>> flights_;
  std::vector<Flight*> idle_flights_;
  std::vector<Group> groups_;
};

// Traces a message of `bytes` that `qp` sent as one event.
[[gnu::noinline]] void TraceWhole(const Qp& qp, Headers headers,
                                  uint64_t bytes);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_WIRE_H_
