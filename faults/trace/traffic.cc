#include "faults/trace/traffic.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cassert>
#include <cerrno>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

int64_t QpnOf(const RecordedObject& qp) {
  return qp.made_by->end->Number("qpn");
}

int64_t RequestsOf(const RecordedCall& post) {
  return std::clamp<int64_t>(post.begin->Number("requests"), 0, INT32_MAX);
}

int64_t AcceptedOf(const RecordedCall& post) {
  return std::clamp<int64_t>(post.succeeded() ? INT32_MAX : post.posted(), 0,
                             RequestsOf(post));
}

// The line at which `qp` last failed, if that is before `line`; or else `line`.
const TraceLine& FailureOf(const RecordedObject& qp, const TraceLine& line) {
  const auto later =
      std::ranges::lower_bound(qp.states, &line, {}, &StateChange::line);
  return later != qp.states.begin() && (later - 1)->state == IBV_QPS_ERR
             ? *(later - 1)->line
             : line;
}

}  // namespace

void TrafficHistory::Add(const TraceLine& line) {
  if (const RecordedCall* call = recording_.CallEndingAt(line)) {
    if (call->subject != nullptr) AddCall(*call);
  } else if (line.kind() == "call" && line.Text("verb") == "modify_qp") {
    if (const RecordedObject* qp = recording_.ObjectIn(line, "qp");
        qp != nullptr && line.Has("to")) {
      qps_[qp->index].was_stopped =
          line.Text("to") == "ERR" &&
          (qp->StateAt(line) != IBV_QPS_ERR || qps_[qp->index].was_stopped);
    }
  } else if (line.kind() == "completion") {
    const RecordedObject* qp = recording_.ObjectIn(line, "qp");
    if (qp == nullptr || line.Text("status") != "SUCCESS") return;
    Qp& queues = qps_[qp->index];
    const bool is_receive = absl::StartsWith(line.Text("opcode"), "RECV");
    ++(is_receive ? queues.recv : queues.send).completed;
  } else if (line.kind() == "event") {
    const RecordedObject* context = recording_.ObjectIn(line, "context");
    if (context == nullptr) return;
    const std::pair port(context->index, line.Number("port"));
    if (line.Text("type") == "PORT_ERR") ports_down_.insert(port);
    if (line.Text("type") == "PORT_ACTIVE") ports_down_.erase(port);
  }
}

void TrafficHistory::AddCall(const RecordedCall& call) {
  const RecordedObject& qp = *call.subject;
  if (call.family() == Verb::kPostSend) {
    qps_[qp.index].send.posted += AcceptedOf(call);
  } else if (call.verb == Verb::kPostRecv) {
    qps_[qp.index].recv.posted += AcceptedOf(call);
  } else if (call.verb == Verb::kModifyQp && call.succeeded() &&
             call.begin->Has("dest_qpn")) {
    qps_[qp.index].connect = call.begin;
    connected_[{QpnOf(qp), call.begin->Number("dest_qpn")}].push_back(&qp);
  }
}

bool TrafficHistory::IsReceive(const RecordedObject& qp, int status) {
  if (status == IBV_WC_LOC_ACCESS_ERR) return true;
  const bool is_local = status == IBV_WC_LOC_LEN_ERR ||
                        status == IBV_WC_LOC_QP_OP_ERR ||
                        status == IBV_WC_LOC_PROT_ERR;
  const Qp& queues = of(qp);
  return is_local && queues.send.posted <= queues.send.completed;
}

// QP numbers repeat from host to host, so both must name each other.
const RecordedObject* TrafficHistory::PeerOf(const RecordedObject& qp) {
  const TraceLine* connect = of(qp).connect;
  if (connect == nullptr) return nullptr;
  const auto& candidates = connected_[{connect->Number("dest_qpn"), QpnOf(qp)}];
  for (auto it = candidates.rbegin(); it != candidates.rend(); ++it) {
    // Earlier QPs of its own host may have had both of its numbers.
    const bool is_own_past =
        (*it)->process == qp.process && QpnOf(**it) == QpnOf(qp);
    if (!is_own_past && (*it)->AliveAt(*connect)) return *it;
  }
  return nullptr;
}

std::string TrafficHistory::ExplainCompletion(const RecordedObject& qp,
                                              const TraceLine& line) {
  const auto down = ports_down_.lower_bound({qp.context().index, 0});
  if (line.Text("status") == "RETRY_EXC_ERR" && down != ports_down_.end() &&
      down->first == qp.context().index) {
    return absl::StrCat("port ", down->second, " was down");
  }
  const RecordedObject* peer = PeerOf(qp);
  return peer == nullptr ? "" : ExplainByPeer(qp, *peer, line);
}

std::string TrafficHistory::ExplainByPeer(const RecordedObject& qp,
                                          const RecordedObject& peer,
                                          const TraceLine& line) {
  assert(of(qp).connect != nullptr && of(peer).connect != nullptr);
  const std::string its_peer =
      absl::StrCat("its peer, ", peer.process->host, "/", peer.name, ",");
  const absl::string_view status = line.Text("status");
  if (status == "RETRY_EXC_ERR") {
    // What became of the peer after that may well be a consequence.
    const TraceLine& failure = FailureOf(qp, line);
    if (!peer.AliveAt(failure))
      return absl::StrCat(its_peer, " had been destroyed");
    const int state = peer.StateAt(failure);
    if (state == IBV_QPS_ERR || state < IBV_QPS_RTR) {
      return absl::StrCat(its_peer, " was in ", kQpStateNames.Name(state));
    }
  } else if (status == "RNR_RETRY_EXC_ERR") {
    const Queue& receives = of(peer).recv;
    if (!recording_.has_gaps() && !peer.made_by->begin->Has("srq") &&
        receives.posted <= receives.completed) {
      return absl::StrCat(its_peer, " had no receive posted");
    }
  } else if (status == "REM_INV_REQ_ERR" &&
             of(peer).connect->Number("path_mtu") !=
                 of(qp).connect->Number("path_mtu")) {
    return absl::StrCat(its_peer, " has another path MTU");
  }
  return "";
}

std::string TrafficHistory::ExplainPost(const RecordedCall& call) {
  const bool is_send = call.family() == Verb::kPostSend;
  if (call.error != ENOMEM || call.subject == nullptr ||
      !(is_send || call.verb == Verb::kPostRecv)) {
    return "";
  }
  const Queue& queue =
      is_send ? of(*call.subject).send : of(*call.subject).recv;
  const int64_t depth = call.subject->made_by->begin->Number(
      is_send ? "max_send_wr" : "max_recv_wr");
  const int64_t waiting = queue.posted - queue.completed;
  if (waiting + RequestsOf(call) <= depth) return "";
  if (waiting == 0) return absl::StrCat("its queue holds only ", depth);
  return absl::StrCat("its queue holds ", depth, ", and ", waiting,
                      " requests had no completion yet");
}

}  // namespace faultline::faults
