// Habits of particular providers, and fabrics that are set up in particular
// ways.
#include <endian.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "verbs_sim/device/device_memory.h"
#include "verbs_sim/tests/test_rig.h"
#include "verbs_sim/wire/address.h"

namespace faultline::sim {
namespace {

constexpr const char* kBothWays[] = {"", "whole_messages=off"};

size_t BytesMovedByAnEmpty(ibv_wr_opcode opcode, const char* settings,
                           bool null_list = false) {
  Rig rig(settings);
  rig.Connect();
  rig.b.PostReceive();
  ibv_send_wr& wr = rig.a.Prepare(opcode, 16, rig.b);
  wr.num_sge = 0;
  if (null_list) wr.sg_list = nullptr;
  EXPECT_EQ(rig.a.Post(), 0);
  rig.Settle();
  EXPECT_EQ(rig.a.Completions(), "1:SUCCESS");
  rig.b.Poll();
  return rig.a.BytesChanged() + rig.b.BytesChanged();
}

TEST(FirstSge, AnEmptyWriteOrReadUsesAListThatIsNotNull) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    EXPECT_EQ(BytesMovedByAnEmpty(opcode, ""), 16U);
    EXPECT_EQ(BytesMovedByAnEmpty(opcode, "", /*null_list=*/true), 0U);
    EXPECT_EQ(BytesMovedByAnEmpty(opcode, "first_sge_always=off"), 0U);
  }
  EXPECT_EQ(BytesMovedByAnEmpty(IBV_WR_SEND, ""), 0U);
  EXPECT_EQ(BytesMovedByAnEmpty(IBV_WR_RDMA_WRITE_WITH_IMM, ""), 0U);
}

TEST(FirstSge, SoDoesAnEmptyReceive) {
  for (const bool habit : {true, false}) {
    Rig rig(habit ? "" : "first_sge_always=off");
    rig.Connect();
    rig.b.Prepare(IBV_WR_SEND, 16, rig.a);
    ibv_recv_wr wr = {.wr_id = 101, .sg_list = &rig.b.sge, .num_sge = 0};
    ibv_recv_wr* bad = nullptr;
    ASSERT_EQ(rig.b.verbs->PostRecv(rig.b.qp, &wr, &bad), 0);
    rig.a.Post(IBV_WR_SEND, 16, rig.b);
    rig.Settle();
    EXPECT_EQ(rig.b.Completions(), habit ? "101:SUCCESS" : "101:LOC_LEN_ERR");
  }
}

// "BYTES BYTES": those in the buffer before the poll, and after it.
std::string AroundThePoll(const End& end) {
  const size_t before = end.BytesChanged();
  EXPECT_CONTAINS(end.Completions(), ":SUCCESS");
  return absl::StrCat(before, " ", end.BytesChanged());
}

std::string ReceiveOf(uint32_t length, const char* settings) {
  Rig rig(settings);
  rig.Connect();
  rig.b.PostReceive();
  rig.a.Post(IBV_WR_SEND, length, rig.b);
  rig.Settle();
  return AroundThePoll(rig.b);
}

TEST(ScatterToCqe, AShortMessageIsStoredByThePoll) {
  for (const char* way : kBothWays) {
    EXPECT_EQ(ReceiveOf(32, way), "0 32");
    EXPECT_EQ(ReceiveOf(33, way), "33 33");
    EXPECT_EQ(ReceiveOf(1024 + 8, way), "1032 1032");
  }
  EXPECT_EQ(ReceiveOf(32, "scatter_to_cqe=off"), "32 32");
}

TEST(ScatterToCqe, AShortReadIsTooIfEveryRequestIsSignalled) {
  for (const int signal_all : {0, 1}) {
    Rig rig;
    rig.a.init.sq_sig_all = signal_all;
    rig.Connect();
    rig.a.Post(IBV_WR_RDMA_READ, 8, rig.b);
    rig.Settle();
    EXPECT_EQ(AroundThePoll(rig.a), signal_all == 1 ? "0 8" : "8 8");
  }
}

TEST(ScatterToCqe, ACompletionThatOutlivesItsQpIsStillTrue) {
  Rig rig("wcs_at_destroy=keep");
  rig.Connect();
  rig.b.PostReceive();
  rig.a.Post(IBV_WR_SEND, 8, rig.b);
  rig.Settle();
  ASSERT_EQ(rig.b.verbs->DestroyQp(rig.b.qp), 0);
  EXPECT_EQ(AroundThePoll(rig.b), "8 8");
}

// Sends `length` bytes into `region`, whose first byte is called `address`.
void SendInto(Rig& rig, const ibv_mr* region, uint64_t address,
              uint32_t length) {
  ASSERT_NE(region, nullptr);
  ibv_sge entries[] = {{address, 4, region->lkey},
                       {address + 4, 60, region->lkey}};
  ibv_recv_wr wr = {.sg_list = entries, .num_sge = 2};
  ibv_recv_wr* bad = nullptr;
  ASSERT_EQ(rig.b.verbs->PostRecv(rig.b.qp, &wr, &bad), 0);
  rig.a.Post(IBV_WR_SEND, length, rig.b);
  rig.Settle();
}

TEST(ScatterToCqe, IntoDeviceMemoryIsACrash) {
  for (const char* way : kBothWays) {
    const std::unique_ptr<DeviceMemory> gpu = *DeviceMemory::Allocate(4096);
    Rig rig(way);
    rig.Connect();
    const ibv_mr* region =
        rig.b.verbs->RegMr(rig.b.pd, gpu->address(), 4096, kEveryAccess);
    const auto address = reinterpret_cast<uintptr_t>(gpu->address());
    SendInto(rig, region, address, 33);
    rig.b.Poll();
    SendInto(rig, region, address, 32);
    EXPECT_EQ(rig.Findings(), "");
    rig.b.Poll();
    EXPECT_CONTAINS(rig.Findings(), "crash: a poll of b/cq1");
    EXPECT_CONTAINS(rig.Findings(), "store 32 bytes in device memory");
    EXPECT_EQ(rig.world.findings().size(), 1U);
  }
}

TEST(ScatterToCqe, ThroughAnIovaIsACrash) {
  Rig rig;
  rig.Connect();
  SendInto(rig,
           rig.b.verbs->RegMr(rig.b.pd, rig.b.buffer.data(), 64,
                              kEveryAccess | IBV_ACCESS_ZERO_BASED),
           0, 8);
  rig.b.Poll();
  EXPECT_CONTAINS(rig.Findings(), "at an iova that is not their address");
}

TEST(ScatterToCqe, TheBufferMustLastUntilThePoll) {
  Rig rig;
  rig.Connect();
  void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ibv_mr* region = rig.b.verbs->RegMr(rig.b.pd, page, 4096, kEveryAccess);
  SendInto(rig, region, reinterpret_cast<uintptr_t>(page), 8);
  ASSERT_EQ(rig.b.verbs->DeregMr(region), 0);
  ASSERT_EQ(mprotect(page, 4096, PROT_NONE), 0);
  rig.b.Poll();
  EXPECT_CONTAINS(rig.Findings(), "dma-after-free: a poll of b/cq1");
  munmap(page, 4096);
}

std::string WriteOutcome(Rig& rig) {
  rig.a.Post(IBV_WR_RDMA_WRITE, 8, rig.b);
  rig.Settle();
  return rig.a.Completions();
}

TEST(Partitions, TwoEndsNeedOnePartitionAndAFullMember) {
  for (const char* way : kBothWays) {
    const auto between = [way](uint16_t a_index, uint16_t b_index) {
      Rig rig(absl::StrCat(
          "link_layer=infiniband pkey0=0x7fff pkey1=0xffff pkey2=0x8001 ",
          way));
      rig.a.attr.pkey_index = a_index;
      rig.b.attr.pkey_index = b_index;
      rig.Connect();
      return WriteOutcome(rig);
    };
    EXPECT_EQ(between(0, 0), "1:RETRY_EXC_ERR");
    EXPECT_EQ(between(0, 1), "1:SUCCESS");
    EXPECT_EQ(between(1, 0), "1:SUCCESS");
    EXPECT_EQ(between(1, 2), "1:RETRY_EXC_ERR");
    EXPECT_EQ(between(2, 2), "1:SUCCESS");
  }
}

TEST(Partitions, AMembershipCanBeTakenAwayFromALiveQp) {
  Rig rig("link_layer=infiniband");
  rig.Connect();
  EXPECT_EQ(WriteOutcome(rig), "1:SUCCESS");
  ASSERT_TRUE(rig.fabric().Set("pkey0", "0x8002", "b").ok());
  EXPECT_EQ(WriteOutcome(rig), "2:RETRY_EXC_ERR");
  EXPECT_CONTAINS(rig.b.Refusal(), "P_Key 0xffff, since its own is 0x8002");
}

TEST(Partitions, TheTableIsReported) {
  Rig rig("link_layer=infiniband pkey2=0x8001");
  rig.a.Open();
  __be16 pkey = 0;
  ASSERT_EQ(rig.a.verbs->QueryPkey(rig.a.context, 1, 2, &pkey), 0);
  EXPECT_EQ(be16toh(pkey), 0x8001);
  EXPECT_EQ(rig.a.verbs->QueryPkey(rig.a.context, 1, 3, &pkey), -1);
  EXPECT_EQ(rig.fabric().ReadSystemFile(
                rig.a.id, "/sys/class/infiniband/sim0/ports/1/pkeys/1"),
            "0x0000\n");
  rig.a.Create();
  rig.a.attr.pkey_index = 3;
  EXPECT_EQ(rig.a.Move(IBV_QPS_INIT), EINVAL);
}

TEST(Fabrics, InfiniBandConnectsToAnotherAndLosesThePackets) {
  Rig rig("link_layer=infiniband");
  ASSERT_TRUE(rig.fabric().Set("fabric", "1", "b").ok());
  rig.Connect();
  EXPECT_EQ(WriteOutcome(rig), "1:RETRY_EXC_ERR");
}

TEST(Fabrics, RoceCannotResolveAnAddressOnAnother) {
  Rig rig;
  rig.Connect();
  ASSERT_TRUE(rig.fabric().Set("fabric", "1", "b").ok());
  rig.a.Create();
  EXPECT_EQ(rig.a.Connect(rig.b), ETIMEDOUT);
}

TEST(GidTables, OtherInterfacesComeFirstAndLeadNowhere) {
  Rig rig("foreign_gids=on untagged_gids=on");
  rig.Connect();
  EXPECT_EQ(WriteOutcome(rig), "1:SUCCESS");
  ibv_gid_entry entries[8];
  ASSERT_EQ(rig.a.verbs->QueryGidTable(rig.a.context, entries, 8, 0), 4);
  const auto describe = [&](int index) {
    return absl::StrCat(nic::FormatGid(entries[index].gid), " on ",
                        entries[index].ndev_ifindex);
  };
  EXPECT_EQ(describe(1), "::ffff:172.16.0.1 on 202");
  EXPECT_EQ(describe(2), "::ffff:100.64.0.1 on 102");
  EXPECT_EQ(describe(3), "::ffff:10.0.0.1 on 2");
  rig.a.Create();
  rig.a.address.grh.sgid_index = 1;
  EXPECT_EQ(rig.a.Connect(rig.b), ENETUNREACH);
  EXPECT_CONTAINS(rig.a.Refusal(), "another network namespace");
}

TEST(GidTables, TheArrayMayHave65535Bytes) {
  Rig rig;
  rig.a.Open();
  std::vector<ibv_gid_entry> entries(2048);
  Verbs& verbs = *rig.a.verbs;
  EXPECT_EQ(verbs.QueryGidTable(rig.a.context, entries.data(), 2047, 0), 2);
  EXPECT_EQ(verbs.QueryGidTable(rig.a.context, entries.data(), 2048, 0),
            -EINVAL);
}

TEST(ProviderHabits, InlineDataCanBeGrantedAndThenIgnored) {
  Rig rig("ignore_inline=on max_inline_data=0");
  rig.Connect();
  EXPECT_EQ(rig.a.init.cap.max_inline_data, 64U);
  rig.a.Prepare(IBV_WR_RDMA_WRITE, 8, rig.b).send_flags |= IBV_SEND_INLINE;
  rig.a.sge.lkey = 0;
  ASSERT_EQ(rig.a.Post(), 0);
  rig.Settle();
  EXPECT_EQ(rig.a.Completions(), "1:LOC_PROT_ERR");
}

TEST(ProviderHabits, ADeviceCanSayLittleAboutItself) {
  Rig rig("report_max_msg_sz=off driver=mana transport_type=unspecified");
  rig.a.Open();
  ibv_port_attr port;
  ASSERT_EQ(rig.a.verbs->QueryPort(rig.a.context, 1, &port), 0);
  EXPECT_EQ(port.max_msg_sz, 0U);
  EXPECT_EQ(rig.a.context->device->transport_type, IBV_TRANSPORT_UNSPECIFIED);
  EXPECT_CONTAINS(
      rig.fabric()
          .ReadSystemFile(rig.a.id, "/sys/class/infiniband/sim0/device/uevent")
          .value_or(""),
      "DRIVER=mana\n");
}

TEST(ProviderHabits, ADeviceCanLackRc) {
  Rig rig("rc_qps=off");
  rig.a.Open();
  EXPECT_EQ(rig.a.Create(), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  rig.a.init.qp_type = IBV_QPT_UD;
  EXPECT_NE(rig.a.Create(), nullptr);
}

TEST(ProviderHabits, CreateQpCanRefuseWithoutSettingErrno) {
  Rig rig("qp_caps_set_errno=off max_inline_data=32");
  rig.a.Open();
  errno = EDOM;
  EXPECT_EQ(rig.a.Create(), nullptr);
  EXPECT_EQ(errno, EDOM);
}

TEST(ProviderHabits, RunningOutOfRetriesCanRaiseQpFatal) {
  for (const bool habit : {true, false}) {
    Rig rig(habit ? "" : "retry_fatal_event=off");
    rig.Connect();
    rig.fabric().Crash(rig.b.id);
    EXPECT_EQ(WriteOutcome(rig), "1:RETRY_EXC_ERR");
    EXPECT_EQ(rig.a.Events(), habit ? "QP_FATAL" : "");
  }
}

}  // namespace
}  // namespace faultline::sim
