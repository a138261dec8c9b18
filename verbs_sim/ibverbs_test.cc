// Plain libibverbs calls, and the C library around them, on the simulator.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "transport/platform/backend.h"
#include "verbs_sim/world.h"

namespace faultline::sim {
namespace {

constexpr uint32_t kQkey = 7;
constexpr size_t kGrhBytes = sizeof(ibv_grh);

// An extended UD QP with an extended CQ, made by the calling task's host.
struct Datagrams {
  Datagrams() {
    ibv_device** const devices = ibv_get_device_list(nullptr);
    context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    pd = ibv_alloc_pd(context);
    mr = ibv_reg_mr(pd, bytes, sizeof(bytes), int{IBV_ACCESS_LOCAL_WRITE});
    channel = ibv_create_comp_channel(context);
    ibv_cq_init_attr_ex cq_init = {
        .cqe = 8, .channel = channel, .wc_flags = IBV_WC_STANDARD_FLAGS};
    cq_ex = ibv_create_cq_ex(context, &cq_init);
    cq = ibv_cq_ex_to_cq(cq_ex);
    ibv_qp_init_attr_ex init = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {4, 4, 1, 1, 32},
        .qp_type = IBV_QPT_UD,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM};
    qp = ibv_create_qp_ex(context, &init);
    Move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    Move(IBV_QPS_RTR, 0);
    Move(IBV_QPS_RTS, IBV_QP_SQ_PSN);
  }

  void Move(ibv_qp_state state, int mask) {
    ibv_qp_attr attr = {.qp_state = state, .qkey = kQkey, .port_num = 1};
    EXPECT_EQ(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), 0);
  }

  int Receive(uint64_t id = 0) {
    ibv_sge entry = {reinterpret_cast<uintptr_t>(bytes), sizeof(bytes),
                     mr->lkey};
    ibv_recv_wr wr = {.wr_id = id, .sg_list = &entry, .num_sge = 1};
    ibv_recv_wr* bad;
    return ibv_post_recv(qp, &wr, &bad);
  }

  ibv_ah* AddressOf(const Datagrams& peer, uint8_t gid_index = 1) {
    ibv_ah_attr attr = {.grh = {.sgid_index = gid_index, .hop_limit = 9},
                        .is_global = 1,
                        .port_num = 1};
    EXPECT_EQ(ibv_query_gid(peer.context, 1, gid_index, &attr.grh.dgid), 0);
    return ibv_create_ah(pd, &attr);
  }

  // Adds an unsignalled send to the open batch, and spoils its bytes at once.
  void Add(ibv_ah* ah, uint32_t qp_num, std::string text) {
    ibv_qp_ex* const ex = ibv_qp_to_qp_ex(qp);
    ex->wr_flags = 0;
    ibv_wr_send_imm(ex, htonl(text.size()));
    ibv_wr_set_ud_addr(ex, ah, qp_num, kQkey);
    ibv_wr_set_inline_data(ex, text.data(), text.size());
    text.assign(text.size(), '!');
  }

  void Send(ibv_ah* ah, uint32_t qp_num, const std::string& text) {
    ibv_wr_start(ibv_qp_to_qp_ex(qp));
    Add(ah, qp_num, text);
    EXPECT_EQ(ibv_wr_complete(ibv_qp_to_qp_ex(qp)), 0);
  }

  std::string Take(ibv_wc& wc) {
    while (ibv_poll_cq(cq, 1, &wc) == 0) {
    }
    return {bytes + kGrhBytes, wc.byte_len - kGrhBytes};
  }

  alignas(ibv_grh) char bytes[128] = {};
  ibv_context* context;
  ibv_pd* pd;
  ibv_mr* mr;
  ibv_comp_channel* channel;
  ibv_cq_ex* cq_ex;
  ibv_cq* cq;
  ibv_qp* qp;
};

class TwoHosts : public testing::Test {
 protected:
  TwoHosts() {
    world_.Run("a", [this](Host&) { a_ = std::make_unique<Datagrams>(); });
    world_.Run("b", [this](Host&) { b_ = std::make_unique<Datagrams>(); });
    world_.Join();
  }
  ~TwoHosts() override {
    for (const Finding& finding : world_.Finish())
      ADD_FAILURE() << finding.ToString();
  }

  World world_{{.check_leaks = false}};
  std::unique_ptr<Datagrams> a_;
  std::unique_ptr<Datagrams> b_;
};

TEST_F(TwoHosts, BatchesAndExtendedPollsPassThroughTheTable) {
  ibv_ah* const ah = a_->AddressOf(*b_);
  ibv_qp_ex* const qp = ibv_qp_to_qp_ex(a_->qp);
  for (const uint64_t id : {1, 2, 3}) ASSERT_EQ(b_->Receive(id), 0);
  ibv_wr_start(qp);
  a_->Add(ah, b_->qp->qp_num, "aborted");
  ibv_wr_abort(qp);
  ibv_wr_start(qp);
  a_->Add(ah, b_->qp->qp_num, "one");
  a_->Add(ah, b_->qp->qp_num, "three");
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  usleep(1000);

  ibv_cq_ex* const cq = b_->cq_ex;
  ibv_poll_cq_attr attr = {};
  ASSERT_EQ(ibv_start_poll(cq, &attr), 0);
  EXPECT_EQ(cq->wr_id, 1U);
  EXPECT_EQ(ntohl(ibv_wc_read_imm_data(cq)), 3U);
  EXPECT_EQ(ibv_wc_read_src_qp(cq), a_->qp->qp_num);
  ASSERT_EQ(ibv_next_poll(cq), 0);
  EXPECT_EQ(ibv_wc_read_opcode(cq), IBV_WC_RECV);
  EXPECT_EQ(ibv_wc_read_byte_len(cq), kGrhBytes + 5);
  EXPECT_EQ(ibv_next_poll(cq), ENOENT);
  ibv_end_poll(cq);
  EXPECT_STREQ(b_->bytes + kGrhBytes, "three");

  ibv_wr_start(qp);
  ibv_wr_set_sge(qp, 0, 0, 0);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
}

TEST_F(TwoHosts, AnAddressHandleFromACompletionLeadsBackOverIpv6AndIpv4) {
  for (const uint8_t gid_index : {0, 1}) {
    ASSERT_EQ(a_->Receive(), 0);
    ASSERT_EQ(b_->Receive(), 0);
    a_->Send(a_->AddressOf(*b_, gid_index), b_->qp->qp_num, "ping");
    ibv_wc wc;
    EXPECT_EQ(b_->Take(wc), "ping");
    ibv_ah* const back = ibv_create_ah_from_wc(
        b_->pd, &wc, reinterpret_cast<ibv_grh*>(b_->bytes), 1);
    ASSERT_NE(back, nullptr);
    b_->Send(back, wc.src_qp, "pong");
    EXPECT_EQ(a_->Take(wc), "pong");
  }
}

TEST_F(TwoHosts, EveryWayToWaitForAChannelLetsTheWorldRun) {
  const int fd = b_->channel->fd;
  const int set = epoll_create1(EPOLL_CLOEXEC);
  epoll_event event = {.events = EPOLLIN | EPOLLET};
  ASSERT_EQ(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event), 0);
  const std::function<int()> waits[] = {
      [&] {
        pollfd entry = {fd, POLLIN};
        return poll(&entry, 1, -1);
      },
      [&] {
        pollfd entries[] = {{STDOUT_FILENO, POLLPRI}, {fd, POLLIN}};
        return poll(entries, 2, -1);
      },
      [&] {
        fd_set readable = {};
        FD_SET(fd, &readable);
        return select(fd + 1, &readable, nullptr, nullptr, nullptr);
      },
      [&] { return epoll_wait(set, &event, 1, -1); },
  };
  ibv_ah* const ah = a_->AddressOf(*b_);
  for (const auto& wait : waits) {
    ASSERT_EQ(b_->Receive(), 0);
    ASSERT_EQ(ibv_req_notify_cq(b_->cq, 0), 0);
    world_.Run("a", [&](Host&) {
      sleep(5);
      a_->Send(ah, b_->qp->qp_num, "late");
    });
    EXPECT_EQ(wait(), 1);
    ibv_cq* cq;
    void* owner;
    ASSERT_EQ(ibv_get_cq_event(b_->channel, &cq, &owner), 0);
    ibv_ack_cq_events(cq, 1);
  }
  close(set);
}

TEST(StandIns, EveryClockAndSleepOfATaskIsVirtual) {
  World world({.time_limit = absl::Hours(10)});
  world.Run("a", [](Host&) {
    const auto steady = std::chrono::steady_clock::now();
    const absl::Time start = absl::Now();
    const time_t seconds = time(nullptr);
    sleep(1000);
    usleep(1'000'000'000);
    absl::SleepFor(absl::Seconds(1000));
    std::this_thread::sleep_for(std::chrono::seconds(1000));
    EXPECT_EQ(poll(nullptr, 0, 1'000'000), 0);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    EXPECT_EQ(
        std::condition_variable().wait_for(lock, std::chrono::seconds(1000)),
        std::cv_status::timeout);
    EXPECT_EQ(
        (std::chrono::steady_clock::now() - steady) / std::chrono::seconds(1),
        6000);
    EXPECT_EQ(absl::Now() - start, absl::Seconds(6000));
    EXPECT_EQ(time(nullptr) - seconds, 6000);
  });
  EXPECT_TRUE(world.Join());
  usleep(1);  // This thread has called no verb, so it is still on real time.
  EXPECT_EQ(world.now(), absl::Seconds(6000));
}

// The findings of a run in which one task posts while another destroys.
std::string Race(uint64_t seed, bool locked) {
  World world({.seed = seed, .check_leaks = false});
  std::unique_ptr<Datagrams> shared;
  std::mutex mutex;
  const auto guard = [&] {
    return locked ? std::unique_lock(mutex) : std::unique_lock<std::mutex>();
  };
  world.Run("a", [&](Host&) { shared = std::make_unique<Datagrams>(); });
  world.Join();
  world.Run("a", [&](Host&) {
    const auto lock = guard();
    if (shared->qp != nullptr) shared->Receive();
  });
  world.Run("a", [&](Host&) {
    const auto lock = guard();
    ibv_destroy_qp(std::exchange(shared->qp, nullptr));
  });
  std::string findings;
  for (const Finding& finding : world.Finish()) findings += finding.ToString();
  return findings;
}

TEST(Order, APostRacingADestroyIsFoundAndReplayedAndALockCuresIt) {
  EXPECT_EQ(Race(0, false), "");
  int failing_seeds = 0;
  for (uint64_t seed = 1; seed <= 100; ++seed) {
    EXPECT_EQ(Race(seed, true), "");
    const std::string findings = Race(seed, false);
    if (findings.empty()) continue;
    ++failing_seeds;
    EXPECT_TRUE(findings.starts_with("faultline: use-after-destroy:"))
        << findings;
    EXPECT_EQ(Race(seed, false), findings);
  }
  EXPECT_GE(failing_seeds, 3);
}

TEST(Loader, CodeThatOpensTheLibraryGetsTheSimulator) {
  World world;
  void* const library = dlopen("libibverbs.so", RTLD_NOW);
  EXPECT_EQ(dlsym(library, "ibv_alloc_pd"),
            reinterpret_cast<void*>(&ibv_alloc_pd));
  EXPECT_EQ(dlsym(library, "ibv_poll_cq"), nullptr);  // As in the real one.
  Verbs& verbs = *HardwareBackend().value().verbs;
  ibv_device** const devices = verbs.GetDeviceList(nullptr);
  EXPECT_STREQ(verbs.GetDeviceName(devices[0]), "sim0");
  EXPECT_EQ(ibv_get_device_index(devices[0]), 0);
  verbs.FreeDeviceList(devices);
}

TEST(Abi, DescribesEnumerationsAsLibibverbsDoes) {
  EXPECT_STREQ(ibv_wc_status_str(IBV_WC_RETRY_EXC_ERR),
               "transport retry counter exceeded");
  EXPECT_STREQ(ibv_event_type_str(IBV_EVENT_GID_CHANGE), "GID table change");
  EXPECT_STREQ(ibv_node_type_str(IBV_NODE_UNKNOWN), "unknown");
  EXPECT_EQ(ibv_rate_to_mbps(IBV_RATE_100_GBPS), 103125);
  EXPECT_EQ(mult_to_ibv_rate(4), IBV_RATE_10_GBPS);
  EXPECT_EQ(mult_to_ibv_rate(-1), IBV_RATE_MAX);
}

TEST(DefaultWorldDeathTest, AFindingFailsAProgramThatWouldHaveSucceeded) {
  const auto destroy_twice = [] {
    const Datagrams objects;
    ibv_destroy_qp(objects.qp);
    ibv_destroy_qp(objects.qp);
    std::exit(0);
  };
  EXPECT_EXIT(destroy_twice(), testing::ExitedWithCode(1),
              "faultline: use-after-destroy");
}

TEST(DefaultWorldDeathTest, RefusesAnUnknownProfileAndASecondThread) {
  EXPECT_EXIT((setenv("FAULTLINE_DEVICE", "nonesuch", 1), ibv_fork_init()),
              testing::ExitedWithCode(2), "FAULTLINE_DEVICE.*nonesuch");
  EXPECT_EXIT((ibv_fork_init(), std::thread(ibv_fork_init).join()),
              testing::ExitedWithCode(2), "a second thread");
}

}  // namespace
}  // namespace faultline::sim
