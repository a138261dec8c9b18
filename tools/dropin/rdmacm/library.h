// The insides of the drop-in librdmacm. As in the real one, the library makes
// and moves QPs with ordinary verbs, so that a plan's verb rules reach them,
// and leaves addresses and connections to "the kernel": here, the runner.
//
// Functions here return 0 or an errno. Any thread may call.
#ifndef FAULTLINE_TOOLS_DROPIN_RDMACM_LIBRARY_H_
#define FAULTLINE_TOOLS_DROPIN_RDMACM_LIBRARY_H_

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include <cerrno>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "faults/plan/cm_names.h"
#include "tools/dropin/cm_link.h"
#include "verbs_sim/remote/cm_protocol.h"

namespace faultline::dropin::rdmacm {

using faults::CmCall;
using sim::remote::CmAddress;
using sim::remote::CmMessage;
using sim::remote::CmOp;

struct Device {
  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;  // Lives while any id is on the device.
  int ids = 0;
  uint8_t max_responder_resources = 0;
  uint8_t max_initiator_depth = 0;
};

struct Channel : rdma_event_channel {
  uint64_t handle = 0;
};

struct Group {
  CmAddress address;
  uint64_t cookie = 0;
  void* context = nullptr;
  bool send_only = false;
  std::optional<ibv_ah_attr> attached;
};

struct Id : rdma_cm_id {
  static Id& Of(rdma_cm_id* id) { return *static_cast<Id*>(id); }
  bool datagram() const { return qp_type == IBV_QPT_UD; }

  uint64_t handle = 0;
  bool synchronous = false;  // It has a channel of its own, and calls wait.
  bool connect_failed = false;
  Device* device = nullptr;
  ibv_sa_path_rec path = {};
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  // Of a listener from rdma_create_ep: the QP that each request gets.
  std::optional<ibv_qp_init_attr> request_qp;

  std::mutex mutex;  // Guards the rest.
  std::condition_variable acknowledged;
  int events_taken = 0;
  int events_acknowledged = 0;
  std::list<Group> groups;
};

// ---- library.cc

// Null outside a run.
CmLink* Link();

// A public function: applies the plan, runs `body` unless that fails the call,
// and turns an errno into -1.
int PublicCall(CmCall call, absl::FunctionRef<int()> body);
int MinusOneIf(int error);
// The errno of a verb that should return one, however its provider reports it.
int VerbError(int result);

int Ask(const Id& id, CmOp op, CmMessage& message);
int Ask(const Id& id, CmOp op);
// As Ask, and then brings the id's addresses and device up to date.
int AskAndUpdate(Id& id, CmOp op, CmMessage& message);
int Update(Id& id, const sim::remote::CmRoute& route);
void LeaveDevice(Id& id);

// ---- ids.cc

int OpenChannel(rdma_event_channel*& channel);
void CloseChannel(rdma_event_channel* channel);
int CreateId(rdma_event_channel* channel, void* context, rdma_port_space space,
             ibv_qp_type type, rdma_cm_id** made);
Id& AdoptId(uint64_t handle);
// Counts an event of the id with that handle; null if it has been destroyed.
Id* TakeEventOf(uint64_t handle);
int DestroyId(Id& id);
int MigrateId(Id& id, rdma_event_channel* channel);

// ---- events.cc

int GetEvent(rdma_event_channel* channel, rdma_cm_event** event);
void AcknowledgeHeld(Id& id);
// Waits for the outcome of a synchronous id's call.
int Complete(Id& id);

// ---- connections.cc

int ReadAddress(const sockaddr* given, CmAddress& address);
int BindAddress(Id& id, const sockaddr* address);
int ResolveAddress(Id& id, const sockaddr* source, const sockaddr* destination);
int ResolveRoute(Id& id);
// Answers a reply: readies the QP, if the id has one, and tells the peer.
int Establish(Id& id);

// ---- queues.cc

int CreateQp(Id& id, ibv_pd* pd, ibv_qp_init_attr* attr);
int ConnectQp(Id& id, std::optional<uint8_t> responder_resources,
              std::optional<uint8_t> initiator_depth);
int FailQp(Id& id);

}  // namespace faultline::dropin::rdmacm

#endif  // FAULTLINE_TOOLS_DROPIN_RDMACM_LIBRARY_H_
