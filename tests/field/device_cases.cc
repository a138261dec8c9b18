// Limits, transitions, ports and budgets. Each test is the bug of the report
// that its plan links to.
#include <cerrno>
#include <cstddef>
#include <memory>
#include <vector>

#include "gtest/gtest.h"
#include "tests/field/reported.h"

namespace faultline::field {
namespace {

using EventTypes = std::vector<ibv_event_type>;

TEST_F(Reported, F24FlushesOverrunACqThatCouldNotGrow) {
  ibv_cq* cq = server.NewCq(16);
  errno = 0;
  EXPECT_EQ(server.verbs.ResizeCq(cq, 32), EOPNOTSUPP);
  EXPECT_EQ(errno, 0);  // Which strerror calls "Success".

  for (int i = 0; i < 2; ++i) {
    ibv_qp* qp = server.NewQp({cq, cq});
    server.Receive(qp, 16);
    server.MoveTo(qp, IBV_QPS_ERR);
  }
  server.platform.Sleep(absl::Milliseconds(1));
  EXPECT_EQ(server.Events().at(0), IBV_EVENT_CQ_ERR);
}

TEST_F(Reported, F25EachFailedMoveToRtrBlocksForASecond) {
  ibv_qp* qp = client.NewQp();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(client.ToRtr(qp, server, 2), ETIMEDOUT);
  EXPECT_GE(world.now(), absl::Seconds(3));
  EXPECT_EQ(client.StateOf(qp), IBV_QPS_INIT);
  EXPECT_EQ(client.ToRts(qp), EINVAL);
  EXPECT_EQ(client.ToRtr(qp, server, 2), 0);
}

TEST_F(Reported, F26ThePeersReadDepthIsRefusedWithNoReason) {
  ibv_device_attr peer = {};
  server.verbs.QueryDevice(server.context, &peer);
  ibv_qp* qp = client.NewQp();
  EXPECT_EQ(client.ToRtr(qp, server, 2), 0);
  const auto depth = static_cast<uint8_t>(peer.max_qp_rd_atom);
  EXPECT_EQ(client.ToRts(qp, {.read_depth = depth}), EINVAL);
  EXPECT_EQ(client.StateOf(qp), IBV_QPS_RTR);
}

TEST_F(Reported, F27FailbackUsesTheGidIndexThatItCached) {
  const QpPair qp = Connect(client, server);
  client.Write(qp.client, server);
  EXPECT_EQ(client.Poll(absl::Seconds(2)).at(0).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(client.Events(),
            EventTypes({IBV_EVENT_PORT_ERR, IBV_EVENT_QP_FATAL,
                        IBV_EVENT_PORT_ACTIVE, IBV_EVENT_GID_CHANGE}));

  ibv_qp* fresh = client.NewQp();
  EXPECT_EQ(client.ToRtr(fresh, server, 2), ENODATA);
  EXPECT_EQ(client.ToRtr(fresh, server, 2, {.gid_index = 3}), 0);
}

TEST_F(Reported, F28NeitherOldQpsNorNewOnesWorkAtPortActive) {
  const QpPair old = Connect(client, server);
  client.Write(old.client, server);
  EXPECT_EQ(client.Poll(absl::Seconds(2)).at(0).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(client.Events().back(), IBV_EVENT_PORT_ACTIVE);

  client.Write(Connect(client, server).client, server);
  EXPECT_EQ(client.Poll(absl::Seconds(3)).at(0).status, IBV_WC_RETRY_EXC_ERR);
  client.Write(old.client, server);  // The path works by now.
  EXPECT_EQ(client.Poll().at(0).status, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Reported, F31BudgetsRunOutWithMemoryToSpare) {
  constexpr size_t kBytes = size_t{40} << 20;
  const auto memory = std::make_unique_for_overwrite<char[]>(kBytes);
  Node second_nic(world.host("client").backend(), /*device=*/1);
  Verbs& verbs = client.verbs;
  EXPECT_NE(verbs.RegMr(client.pd, memory.get(), kBytes, kAllAccess), nullptr);
  EXPECT_EQ(verbs.RegMr(second_nic.pd, memory.get(), kBytes, kAllAccess),
            nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_EQ(client.NewCq(1 << 20), nullptr);

  int keys = 0;
  while (verbs.RegMr(client.pd, memory.get(), 1, kAllAccess) != nullptr) ++keys;
  EXPECT_EQ(errno, EAGAIN);
  EXPECT_LT(keys, 64);
}

}  // namespace
}  // namespace faultline::field
