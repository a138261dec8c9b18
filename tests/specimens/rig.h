// The verbs objects that a specimen works with. The rig itself is correct under
// every fault, so that each specimen holds only the lines that its bug is in.
#ifndef FAULTLINE_TESTS_SPECIMENS_RIG_H_
#define FAULTLINE_TESTS_SPECIMENS_RIG_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

#include "absl/time/time.h"
#include "transport/verbs/verbs.h"
#include "verbs_sim/world.h"

namespace faultline::specimens {

// Longer than an RC QP goes on retrying.
inline constexpr absl::Duration kPatience = absl::Seconds(1);
inline constexpr absl::Duration kForEver = absl::InfiniteDuration();
// More often than a search refuses a call, short of refusing it for good.
inline constexpr int kTries = 24;

struct RigOptions {
  int cq_entries = 16;
  bool channel = false;
  bool srq = false;
};

// Its QP is connected to itself, so one host is both ends.
struct Rig {
  explicit Rig(sim::Host& host) : host(host), verbs(host.verbs()) {}

  // Each returns false at the first failure, and leaves what it made for Close.
  bool OpenDevice();                                // context, pd
  bool OpenQueues(const RigOptions& options = {});  // Also cq, mr, gid.
  bool Open(const RigOptions& options = {});        // Also a connected qp.
  bool FindGid();
  bool Connect(ibv_qp* fresh);
  ibv_qp* NewQp();
  ibv_mr* Register(void* address, size_t length);

  // A signalled request from `source` to `target`.
  ibv_send_wr Request(ibv_wr_opcode opcode, uint64_t id);
  ibv_recv_wr Receive(uint64_t id);
  bool Post(ibv_send_wr request);
  bool Post(ibv_recv_wr request);
  // Nothing if the poll fails or the time passes.
  std::optional<ibv_wc> Poll(absl::Duration patience = kPatience);
  // Whether the next completion is the success of request `id`.
  bool Completes(uint64_t id, absl::Duration patience = kPatience);
  bool Write(uint64_t id) {
    return Post(Request(IBV_WR_RDMA_WRITE, id)) && Completes(id);
  }
  bool MoveToError();
  bool Readable(int fd, absl::Duration patience);

  // Runs two tasks on the host, and waits for both.
  void Together(const std::function<void()>& first,
                const std::function<void()>& second);
  void Sleep(absl::Duration duration) { host.platform().Sleep(duration); }

  // Tries until it works or seems refused for good. Clears `object` if it went.
  template <typename Object>
  bool Destroy(int (Verbs::*destroy)(Object*), Object*& object) {
    for (int i = 0; i < kTries && object != nullptr; ++i) {
      if ((verbs.*destroy)(object) == 0) object = nullptr;
    }
    return object == nullptr;
  }
  void Close();

  sim::Host& host;
  Verbs& verbs;
  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
  ibv_srq* srq = nullptr;
  ibv_mr* mr = nullptr;
  ibv_qp* qp = nullptr;
  ibv_gid_entry gid = {};
  struct {
    std::array<char, 16> source = {"payload"};
    std::array<char, 16> target = {};
  } memory;
  ibv_sge source_entry = {};
  ibv_sge target_entry = {};
};

}  // namespace faultline::specimens

#endif  // FAULTLINE_TESTS_SPECIMENS_RIG_H_
