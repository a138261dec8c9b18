// One host's endpoints: connects and closes them, and records their states.
#ifndef FAULTLINE_TESTS_WORKLOADS_LINKS_H_
#define FAULTLINE_TESTS_WORKLOADS_LINKS_H_

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "tests/workloads/stage.h"
#include "transport/group.h"
#include "transport/transport.h"

namespace faultline::workloads {

class Links {
 public:
  Links(Stage& stage, int host);

  // Call once the context is open.
  void Start();
  // Call before the context is destroyed.
  void LeaveGroup() { group_.reset(); }

  // The end that a step on `link` uses; kNone if there is none yet.
  int EndOf(int link) const;
  // Whether the link's newest session has yet to come up or fail, here.
  bool IsPending(int link) const;
  Endpoint& endpoint(int end) { return endpoints_.at(end); }
  // Those whose session is known.
  std::vector<int> Ends() const;
  int PeerOf(int end) const;

  void Connect(const Step& step);
  // Returns the end, or kNone.
  int Dial(int session, Style style, std::optional<absl::Duration> timeout);
  // These two return null if they had nothing to act on.
  const Call* ConnectMany(const Step& step);
  const Call* Close(const Step& step);

  void JoinGroup();
  // A barrier or an allgather.
  void Collective(const Step& step);

 private:
  struct Carrier;

  Context& context() { return *stage_.seat(host_).context; }
  int Know(const Endpoint& endpoint);
  void Note(const Endpoint& endpoint, const EndpointInfo& info);
  int Bind(const Endpoint& endpoint, int session);
  void Accept(const Endpoint& endpoint);
  // The session that ConnectMany or a group makes with `peer`; kNone if none.
  int FirstSessionWith(int peer) const;
  void ConnectOver(const std::shared_ptr<Carrier>& carrier, int side);

  Stage& stage_;
  const int host_;
  std::map<EndpointId, int> end_of_id_;
  std::map<int, Endpoint> endpoints_;
  std::vector<int> end_of_link_;
  int self_ = kNone;
  std::optional<Group> group_;
  int rounds_ = 0;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_LINKS_H_
