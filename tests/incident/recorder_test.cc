#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "tests/incident/scene.h"
#include "transport/transport.h"
#include "transport/verbs/recorder/flight_recorder.h"
#include "transport/verbs/recorder/trace_writer.h"
#include "transport/verbs/recorder/tracing_verbs.h"

namespace faultline::field {
namespace {

using faults::RecordedCall;
using faults::Recording;

size_t CountLines(const Recording& recording, absl::string_view key,
                  absl::string_view value) {
  size_t count = 0;
  for (const faults::TraceLine& line : recording.trace().lines) {
    if (line.Text(key) == value) ++count;
  }
  return count;
}

void Exchange(Node& client, Node& server) {
  const QpPair qp = Connect(client, server);
  client.Receive(qp.client, 2);
  client.buffer.replace(0, 8, "PAYLOAD!");
  client.Write(qp.client, server);
  client.Await();
  client.MoveTo(qp.client, IBV_QPS_ERR);
  client.Await(2);
  client.verbs.DestroyCq(client.cq);
  client.verbs.DestroyQp(qp.client);
}

TEST(FlightRecorder, WritesWhatATracingLayerWould) {
  Scene scene;
  StringTraceWriter streamed;
  Backend backend = scene.recorder.backend();
  const auto tracing =
      NewTracingVerbs(*backend.verbs, streamed, {.host = "client"});
  backend.verbs = tracing.get();
  Node client(backend);
  Exchange(client, scene.server);

  const Recording flight = scene.Recorded();
  const Recording stream = Read(streamed.text());
  ASSERT_EQ(flight.trace().lines.size(), stream.trace().lines.size() + 1);
  for (size_t i = 0; i < stream.trace().lines.size(); ++i) {
    const auto text_of = [](const faults::TraceLine& line) {
      // The ring numbers completions too.
      std::vector<TraceField> fields = line.fields();
      std::erase_if(fields, [](const TraceField& f) { return f.key == "op"; });
      std::string text;
      AppendTraceLine({0, line.host(), line.kind(), fields}, text);
      return text;
    };
    EXPECT_EQ(text_of(flight.trace().lines[i + 1]),
              text_of(stream.trace().lines[i]));
  }
  EXPECT_EQ(CountLines(flight, "status", "WR_FLUSH_ERR"), 2);
}

TEST(FlightRecorder, KeepsNoPayloadKeyOrAddress) {
  Scene scene;
  Node client(scene.recorder.backend());
  Exchange(client, scene.server);
  EXPECT_FALSE(absl::StrContains(scene.recorder.Snapshot(""), "PAYLOAD"));
  const Recording recording = scene.Recorded();
  for (const faults::TraceLine& line : recording.trace().lines) {
    for (const TraceField& field : line.fields()) {
      const int64_t value = line.Number(field.key);
      EXPECT_LT(value, int64_t{1} << 32) << field.key;
      EXPECT_TRUE(!absl::StrContains(field.key, "key") ||
                  field.key == "pkey_index");
    }
  }
}

TEST(FlightRecorder, KeepsLivesAndFirstCausesWhenTheRingHasGoneRound) {
  Scene scene("completion host=client queue=send nth=1 -> status=REM_OP_ERR",
              {.operations = 8, .destroyed_objects = 2});
  Node client(scene.recorder.backend());
  const QpPair failed = Connect(client, scene.server);
  client.Write(failed.client, scene.server);
  client.Await();
  const QpPair busy = Connect(client, scene.server);
  const auto churn = [&] {
    for (int i = 0; i < 50; ++i) {
      client.Write(busy.client, scene.server);
      client.Await();
      client.StateOf(busy.client);
      client.verbs.DestroyCq(client.NewCq(1));
    }
    return scene.Recorded().trace().lines.size();
  };
  EXPECT_EQ(churn(), churn());

  const Recording recording = scene.Recorded();
  EXPECT_TRUE(recording.has_gaps());
  EXPECT_EQ(CountLines(recording, "status", "REM_OP_ERR"), 1);
  EXPECT_EQ(CountLines(recording, "status", "SUCCESS"), 4);
  EXPECT_EQ(CountLines(recording, "to", "RTS"), 2);
  EXPECT_EQ(CountLines(recording, "made", "client/cq101"), 1);
  EXPECT_EQ(CountLines(recording, "made", "client/cq99"), 0);
}

TEST(FlightRecorder, AQpThatIsRearmedForEverStillReplays) {
  Scene scene;
  Node client(scene.recorder.backend());
  ibv_qp* qp = client.NewQp();
  for (int i = 0; i < 21; ++i) {
    client.Connect(qp, scene.server, 2);
    client.MoveTo(qp, IBV_QPS_RESET);
    client.ToInit(qp);
  }
  const Recording recording = scene.Recorded();
  EXPECT_LT(CountLines(recording, "to", "RTS"), 6);
  EXPECT_FALSE(faults::Diagnose(recording)->replay.first_difference);
}

TEST(FlightRecorder, KeepsTheArgumentsOfVerbsThatTheTransportDoesNotUse) {
  Scene scene;
  Node client(scene.recorder.backend());
  Verbs& verbs = client.verbs;
  verbs.AllocMw(client.pd, IBV_MW_TYPE_2);
  verbs.ResizeCq(client.cq, 777);
  verbs.ReregMr(client.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr,
                client.buffer.data(), 555, 0);
  verbs.RegMrIova2(client.pd, client.buffer.data(), 444, 0, 0);
  ibv_cq_init_attr_ex cq = {.cqe = 333};
  verbs.CreateCqEx(client.context, &cq);
  ibv_srq_init_attr_ex srq = {.attr = {.max_wr = 22, .max_sge = 1},
                              .comp_mask = IBV_SRQ_INIT_ATTR_PD,
                              .pd = client.pd};
  ibv_srq_attr limit = {.srq_limit = 11};
  verbs.ModifySrq(verbs.CreateSrqEx(client.context, &srq), &limit,
                  IBV_SRQ_LIMIT);
  ibv_qp_init_attr_ex qp = {
      .send_cq = client.cq,
      .recv_cq = client.cq,
      .cap = {1, 1, 1, 1, 0},
      .qp_type = IBV_QPT_UD,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .pd = client.pd,
      .send_ops_flags = IBV_QP_EX_WITH_SEND};
  const ibv_gid group = {.raw = {0xff, 0x0e}};
  verbs.AttachMcast(verbs.CreateQpEx(client.context, &qp), &group, 0xc001);
  ibv_ah_attr address = {
      .grh = {.dgid = scene.server.gid, .sgid_index = 1, .hop_limit = 66},
      .is_global = 1,
      .port_num = 1};
  verbs.CreateAh(client.pd, &address);

  const Recording recording = scene.Recorded();
  const auto number = [&](absl::string_view verb, absl::string_view key) {
    int64_t last = -1;
    for (const faults::TraceLine& line : recording.trace().lines) {
      if (line.kind() == "call" && line.Text("verb") == verb) {
        last = line.Number(key);
      }
    }
    return last;
  };
  EXPECT_EQ(number("alloc_mw", "type"), IBV_MW_TYPE_2);
  EXPECT_EQ(number("resize_cq", "cqe"), 777);
  EXPECT_EQ(number("rereg_mr", "length"), 555);
  EXPECT_EQ(number("reg_mr_iova2", "length"), 444);
  EXPECT_EQ(number("create_cq_ex", "cqe"), 333);
  EXPECT_EQ(number("create_srq_ex", "max_wr"), 22);
  EXPECT_EQ(number("modify_srq", "srq_limit"), 11);
  EXPECT_EQ(number("create_qp_ex", "send_ops_flags"), IBV_QP_EX_WITH_SEND);
  EXPECT_EQ(number("attach_mcast", "dlid"), 0xc001);
  EXPECT_EQ(number("create_ah", "hop_limit"), 66);
}

// A provider that hands out the same address and number again and again.
class OneQpVerbs : public ForwardingVerbs {
 public:
  // Nothing is below it: a test calls only what is overridden.
  OneQpVerbs() : ForwardingVerbs(static_cast<Verbs&>(*this)) {}

  ibv_qp* CreateQp(ibv_pd*, ibv_qp_init_attr*) override { return &qp; }
  int DestroyQp(ibv_qp*) override { return 0; }
  int PostSend(ibv_qp*, ibv_send_wr* wr, ibv_send_wr**) override {
    if (wr == nullptr) std::abort();
    return 0;
  }
  int QuerySrq(ibv_srq*, ibv_srq_attr*) override { return EINVAL; }

  ibv_qp qp = {.qp_num = 7};
};

// Has no world, so that it can be used with threads and forks.
struct OneQp {
  explicit OneQp(FlightRecorderOptions options = {})
      : recorder(FlightRecorder::Create({&provider, &RealPlatform()},
                                        std::move(options))
                     .value()) {}

  OneQpVerbs provider;
  FlightRecorder recorder;
  Verbs& verbs = *recorder.backend().verbs;
};

TEST(FlightRecorder, NamesAPostAfterTheQpThatHadItsAddressThen) {
  OneQp nic;
  ibv_send_wr request = {};
  for (int i = 0; i < 3; ++i) {
    ibv_qp* qp = nic.verbs.CreateQp(nullptr, nullptr);
    nic.verbs.PostSend(qp, &request, nullptr);
    nic.verbs.DestroyQp(qp);
  }
  std::string posted_on;
  const Recording recording = Read(nic.recorder.Snapshot(""));
  for (const RecordedCall& call : recording.calls()) {
    if (call.verb == Verb::kPostSend) posted_on += call.subject->name;
  }
  EXPECT_EQ(posted_on, "qp1qp2qp3");
}

TEST(FlightRecorder, LeavesErrnoAlone) {
  OneQp nic;
  errno = ENOSPC;
  EXPECT_EQ(nic.verbs.QuerySrq(nullptr, nullptr), EINVAL);
  EXPECT_EQ(errno, ENOSPC);
}

TEST(FlightRecorder, CanBeReadWhileThreadsPost) {
  OneQp nic({.operations = 16});
  ibv_qp* qp = nic.verbs.CreateQp(nullptr, nullptr);
  std::vector<std::thread> threads;
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_READ}) {
    threads.emplace_back([&nic, qp, opcode] {
      ibv_send_wr request = {.opcode = opcode};
      for (int i = 0; i < 2000; ++i) {
        nic.verbs.PostSend(qp, &request, nullptr);
        if (i % 100 == 0) nic.verbs.QuerySrq(nullptr, nullptr);
      }
    });
  }
  for (int i = 0; i < 20; ++i) {
    EXPECT_EQ(Read(nic.recorder.Snapshot("")).objects().size(), 1);
  }
  for (std::thread& thread : threads) thread.join();
  const Recording recording = Read(nic.recorder.Snapshot(""));
  EXPECT_GE(CountLines(recording, "qp", "host0/qp1"), 15);
}

TEST(FlightRecorderDeathTest, AFatalSignalShowsTheCallThatItStopped) {
  const std::string path = testing::TempDir() + "/crash.trace";
  const auto crash = [&] {
    signal(SIGABRT, [](int) { _exit(42); });
    OneQp nic({.path = path, .write_on_fatal_signal = true});
    nic.verbs.PostSend(nic.verbs.CreateQp(nullptr, nullptr), nullptr, nullptr);
  };
  EXPECT_EXIT(crash(), testing::ExitedWithCode(42), "");

  const Recording recording = Recording::From(faults::LoadTrace(path)).value();
  EXPECT_EQ(recording.reason(), "SIGABRT");
  EXPECT_EQ(recording.calls().back().verb, Verb::kPostSend);
  EXPECT_EQ(recording.calls().back().end, nullptr);
}

TEST(FlightRecorder, ThePoisonHookWritesFromAnotherThread) {
  const std::string path = testing::TempDir() + "/poisoned.trace";
  unlink(path.c_str());
  Scene scene("", {.path = path});
  scene.recorder.PoisonHook()(absl::InternalError("first"));
  scene.recorder.PoisonHook()(absl::InternalError("second"));
  EXPECT_FALSE(faults::LoadTrace(path).ok());

  scene.world.RunFor(absl::Milliseconds(1));
  EXPECT_TRUE(scene.recorder.poison_write_status().ok());
  EXPECT_EQ(Recording::From(faults::LoadTrace(path))->reason(),
            "a connection was poisoned: first");
}

TEST(FlightRecorder, APoisonedConnectionLeavesATraceThatNamesItsCause) {
  const std::string path = testing::TempDir() + "/transport.trace";
  unlink(path.c_str());
  Scene scene("destroy_qp host=client qp=1 -> EBUSY", {.path = path});
  const auto server =
      Context::Open(scene.world.host("server").backend()).value();
  ASSERT_TRUE(server->Listen("server:7471").ok());
  bool done = false;
  scene.world.Run("server", [&](sim::Host&) {
    server->RunUntil([&] { return done; }).IgnoreError();
  });
  scene.world.Run("client", [&](sim::Host&) {
    const auto client =
        Context::Open(scene.recorder.backend(),
                      {.hooks = {.on_poisoned = scene.recorder.PoisonHook()}})
            .value();
    EXPECT_TRUE(client->ConnectAndWait("server:7471").ok());
    EXPECT_FALSE(client->Close().ok());
    server->Post([&] { done = true; });
  });
  scene.world.Join();

  const Recording recording = Recording::From(faults::LoadTrace(path)).value();
  const faults::Diagnosis diagnosis = faults::Diagnose(recording).value();
  EXPECT_FALSE(diagnosis.replay.first_difference);
  ASSERT_NE(diagnosis.first_cause(), nullptr);
  EXPECT_TRUE(absl::StartsWith(diagnosis.first_cause()->text,
                               "destroy_qp(qp1) got EBUSY"))
      << diagnosis.first_cause()->text;
}

TEST(FlightRecorder, RefusesOptionsThatWouldLoseTheTrace) {
  Scene scene;
  const auto refusal = [&](FlightRecorderOptions options) {
    return std::string(
        FlightRecorder::Create(scene.recorder.backend(), std::move(options))
            .status()
            .message());
  };
  EXPECT_TRUE(absl::StrContains(refusal({.path = "/no/such/folder/t"}),
                                "cannot write"));
  EXPECT_TRUE(absl::StrContains(refusal({.write_on_fatal_signal = true}),
                                "needs a path"));
  EXPECT_TRUE(absl::StrContains(refusal({.operations = 0}), "operations"));
  EXPECT_FALSE(scene.recorder.Write("no path").ok());
}

}  // namespace
}  // namespace faultline::field
