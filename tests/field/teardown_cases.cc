// Destroys that fail or block, and drains that never end. Each test is the bug
// of the report that its plan links to.
#include <cerrno>
#include <cstdint>
#include <set>
#include <string>

#include "gtest/gtest.h"
#include "tests/field/reported.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::field {
namespace {

TEST_F(Reported, F01AFailedConnectLeavesItsQpHoldingEverything) {
  ibv_comp_channel* channel = client.verbs.CreateCompChannel(client.context);
  const QpShape shape = {client.NewCq(16, channel), client.NewCq(16, channel),
                         client.NewSrq()};
  EXPECT_EQ(client.ToRtr(client.NewQp(shape), server, 2), ETIMEDOUT);

  EXPECT_EQ(client.verbs.DestroySrq(shape.srq), EBUSY);
  EXPECT_EQ(client.verbs.DestroyCq(shape.send_cq), EBUSY);
  EXPECT_EQ(client.verbs.DestroyCq(shape.recv_cq), EBUSY);
  EXPECT_EQ(client.verbs.DestroyCompChannel(channel), EBUSY);
}

TEST_F(Reported, F02ARetriedCloseReleasesItsStateTwice) {
  ibv_qp* qp = client.NewQp();
  const auto close = [&] {
    client.verbs.DeregMr(client.mr);  // Before the device has answered.
    return client.verbs.DestroyQp(qp);
  };
  EXPECT_EQ(close(), EINVAL);
  EXPECT_EQ(client.verbs.DestroyCq(client.cq), EBUSY);
  EXPECT_EQ(close(), 0);
  EXPECT_EQ(client.verbs.DestroyCq(client.cq), 0);
}

TEST_F(Reported, F03ThePeerWritesToMemoryFreedAfterAFailedDereg) {
  const QpPair qp = Connect(client, server);
  Node second_nic(world.host("server").backend(), /*device=*/1);
  ibv_mr* second = server.verbs.RegMr(second_nic.pd, server.buffer.data(),
                                      server.buffer.size(), kAllAccess);
  EXPECT_EQ(server.verbs.DeregMr(server.mr), EBUSY);
  EXPECT_EQ(server.verbs.DeregMr(second), 0);
  // What free() does, as far as the simulator can tell.
  FabricOf(world).NoteUnmapped(
      FabricOf(world).verbs(world.host("server").id()),
      reinterpret_cast<uintptr_t>(server.buffer.data()), server.buffer.size());
  client.Write(qp.client, server);
  client.Poll();
}

TEST_F(Reported, F04EventsOfTwoCqsAreAcknowledgedAgainstTheLast) {
  Thread("client", [&] {
    ibv_comp_channel* channel = client.verbs.CreateCompChannel(client.context);
    ibv_cq* cqs[] = {client.NewCq(16, channel), client.NewCq(16, channel)};
    const QpPair qp = Connect(client, server, {cqs[0], cqs[1]});
    for (ibv_cq* cq : cqs) client.verbs.ReqNotifyCq(cq, 0);
    client.Receive(qp.client);
    client.Write(qp.client, server);
    server.Send(qp.server);

    ibv_cq* last = nullptr;
    void* cq_context = nullptr;
    client.verbs.GetCqEvent(channel, &last, &cq_context);
    client.verbs.GetCqEvent(channel, &last, &cq_context);
    client.verbs.AckCqEvents(last, 2);
    client.verbs.DestroyQp(qp.client);
    client.verbs.DestroyCq(cqs[0]);
  });
}

TEST_F(Reported, F05DestroyingAQpRaisesAnEventThatNobodyAcknowledges) {
  ibv_comp_channel* channel = client.verbs.CreateCompChannel(client.context);
  ibv_cq* cq = client.NewCq(16, channel);
  const QpPair qp = Connect(client, server, {cq, cq});
  client.Receive(qp.client, 4);
  client.verbs.ReqNotifyCq(cq, 0);
  Thread("client", [=, this] {
    ibv_cq* woken = nullptr;
    void* cq_context = nullptr;
    client.verbs.GetCqEvent(channel, &woken, &cq_context);
    EXPECT_EQ(client.Poll(absl::ZeroDuration(), woken).size(), 4);
  });
  Thread("client", [=, this] {
    client.verbs.DestroyQp(qp.client);
    client.platform.Sleep(absl::Milliseconds(1));
    client.verbs.DestroyCq(cq);
  });
}

TEST_F(Reported, F06AHandlerDestroysItsQpBeforeItAcknowledges) {
  Thread("client", [&] {
    const QpPair qp = Connect(client, server, {.srq = client.NewSrq()});
    client.Write(qp.client, server);
    ibv_async_event event = {};
    client.verbs.GetAsyncEvent(client.context, &event);
    client.verbs.DestroyQp(event.element.qp);  // Waits for the ack to come.
  });
}

TEST_F(Reported, F07ADeadDeviceCompletesNothingAndDestroysNothing) {
  const QpPair qp = Connect(client, server);
  client.Write(qp.client, server);
  EXPECT_TRUE(client.Poll(absl::Seconds(1)).empty());

  ibv_async_event event = {};
  ASSERT_EQ(client.verbs.GetAsyncEvent(client.context, &event), 0);
  EXPECT_EQ(event.event_type, IBV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(client.verbs.GetAsyncEvent(client.context, &event), -1);
  EXPECT_EQ(client.verbs.DestroyQp(qp.client), EIO);
  EXPECT_EQ(client.verbs.DestroyQp(qp.client), EIO);
  EXPECT_EQ(client.verbs.DestroyCq(client.cq), EIO);
}

TEST_F(Reported, F08TeardownWaitsForLastWqeReached) {
  Thread("server", [&] {
    const QpPair qp = Connect(client, server, {}, {.srq = server.NewSrq()});
    server.MoveTo(qp.server, IBV_QPS_ERR);
    ibv_async_event event = {};
    server.verbs.GetAsyncEvent(server.context, &event);
  });
}

TEST_F(Reported, F09TeardownWaitsForFlushesFromAQpStillInRts) {
  Thread("server", [&] {
    const QpPair qp = Connect(client, server, {}, {.depth = 128});
    server.Receive(qp.server, 128);
    EXPECT_EQ(server.MoveTo(qp.server, IBV_QPS_ERR), 0);
    EXPECT_EQ(server.StateOf(qp.server), IBV_QPS_RTS);
    server.Await(128);
  });
}

TEST_F(Reported, F10TeardownWaitsForItsMarker) {
  Thread("client", [&] {
    const QpPair qp = Connect(client, server);
    client.Receive(qp.client, 4);
    client.MoveTo(qp.client, IBV_QPS_ERR);
    client.Await(4);
    EXPECT_EQ(client.Send(qp.client), 0);
    client.Await();
  });
}

TEST_F(Reported, F11BuffersWaitForCompletionsThatResetDiscarded) {
  Thread("client", [&] {
    const QpPair qp = Connect(client, server);
    for (int i = 0; i < 8; ++i) client.Write(qp.client, server);
    EXPECT_TRUE(client.Poll(absl::Milliseconds(100)).empty());
    EXPECT_EQ(client.MoveTo(qp.client, IBV_QPS_RESET), 0);
    client.Await();
  });
}

TEST_F(Reported, F12APostPassesItsCheckAndThenLosesItsQp) {
  ibv_qp* qp = Connect(client, server).client;
  Thread("client", [&] {
    if (qp != nullptr) client.Write(qp, server);
  });
  Thread("client", [&] {
    client.platform.Sleep(absl::Microseconds(100));
    client.verbs.DestroyQp(qp);
    qp = nullptr;
  });
  world.Join();
}

TEST_F(Reported, F13ACompletionNamesAQpThatTheEventThreadDestroyed) {
  ibv_srq* srq = server.NewSrq();
  const QpPair qp = Connect(client, server, {}, {.srq = srq});
  std::set<uint32_t> known = {qp.server->qp_num};
  server.Receive(srq);
  client.Send(qp.client);
  client.Await();
  server.MoveTo(qp.server, IBV_QPS_ERR);
  Thread("server", [&] {
    ibv_async_event event = {};
    server.verbs.GetAsyncEvent(server.context, &event);
    server.verbs.AckAsyncEvent(&event);
    known.erase(event.element.qp->qp_num);
    server.verbs.DestroyQp(event.element.qp);
  });
  Thread("server",
         [&] { EXPECT_FALSE(known.contains(server.Poll().at(0).qp_num)); });
  world.Join();
}

}  // namespace
}  // namespace faultline::field
