// A program fails under a plan that the trace knows nothing of. The plan that
// is made from the trace must name the same causes, and bring the same failure.
#include <cerrno>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "faults/inject/fault_log.h"
#include "faults/plan/format.h"
#include "faults/trace/story.h"
#include "faults/trace/timeline.h"
#include "faults/trace/to_plan.h"
#include "gtest/gtest.h"
#include "tests/incident/scene.h"
#include "transport/verbs/recorder/trace_writer.h"
#include "transport/verbs/recorder/tracing_verbs.h"

namespace faultline::field {
namespace {

using Program = std::function<void(Node& client, Node& server)>;
using Messages = std::vector<std::string>;

struct Told {
  std::string rules;  // Without comments.
  std::string story;
  std::string replay;
};

void Perform(Scene& scene, const Program& program) {
  const auto client = std::make_shared<Node>(scene.recorder.backend());
  scene.world.Run("client",
                  [&, client](sim::Host&) { program(*client, scene.server); });
  scene.world.Finish();
}

Told Tell(const faults::Recording& recording, const Program& program) {
  const faults::Diagnosis diagnosis = faults::Diagnose(recording).value();
  const faults::Plan plan = faults::PlanFromTrace(recording, diagnosis);
  Told told{.story = faults::TellStory(recording, diagnosis),
            .replay = faults::TellReplay(recording, diagnosis)};
  for (const faults::Setting& setting : plan.settings) {
    absl::StrAppend(&told.rules, "set ", setting.key, "=", setting.value, "\n");
  }
  for (const faults::Rule& rule : plan.rules) {
    absl::StrAppend(&told.rules, faults::FormatRule(rule), "\n");
  }
  EXPECT_FALSE(diagnosis.replay.first_difference) << told.replay;

  Scene again(faults::FormatPlan(plan));
  Perform(again, program);
  EXPECT_EQ(faults::UnfiredRules(plan, again.run->log()), Messages());
  EXPECT_EQ(faults::UnmetExpectations(plan, again.run->log()), Messages());
  return told;
}

Told Investigate(absl::string_view hidden_plan, const Program& program) {
  Scene scene(hidden_plan);
  Perform(scene, program);
  return Tell(scene.Recorded(), program);
}

#define EXPECT_SAYS(text, phrase) \
  EXPECT_TRUE(absl::StrContains(text, phrase)) << (text)

void ConnectAndTearDown(Node& client, Node& server) {
  const QpPair qp = Connect(client, server);
  client.verbs.DestroyQp(qp.client);
  client.verbs.DestroyCq(client.cq);
  client.verbs.DeregMr(client.mr);
  client.verbs.DeallocPd(client.pd);
}

TEST(Diagnosis, ACleanRunHasNoRules) {
  const Told told = Investigate("", ConnectAndTearDown);
  EXPECT_EQ(told.rules, "");
  EXPECT_SAYS(told.story, "No call, completion or event in it went wrong");
}

TEST(Diagnosis, AnEmptyGidSlotIsNoFailure) {
  const Program scan = [](Node& client, Node&) {
    ibv_gid_entry entry = {};
    EXPECT_EQ(client.verbs.QueryGidEx(client.context, 1, 9, &entry, 0),
              ENODATA);
  };
  EXPECT_EQ(Investigate("", scan).rules, "");
}

TEST(Diagnosis, NeitherAProbeNorTheFlushOfADisconnectIsTheFirstCause) {
  const Program program = [](Node& client, Node& server) {
    EXPECT_EQ(client.NewCq(1 << 30), nullptr);
    client.NewCq(16);
    const QpPair qp = Connect(client, server);
    client.Receive(qp.client);
    client.MoveTo(qp.client, IBV_QPS_ERR);
    EXPECT_EQ(client.Poll().size(), 1);
    client.verbs.DestroyQp(qp.client);
  };
  EXPECT_SAYS(Investigate("", program).story,
              "in it went wrong.\n\nHarmless\n");
  const std::string story = Investigate("destroy_qp -> EIO", program).story;
  EXPECT_LT(story.find("First cause"), story.find("destroy_qp(qp1) got EIO"));
  EXPECT_LT(story.find("destroy_qp(qp1) got EIO"), story.find("Harmless"));
}

TEST(Diagnosis, WhatTheProgramDidWrongComesBeforeTheFaultThatLedToIt) {
  const std::string story =
      Investigate("modify_qp to=RTR -> EIO", [](Node& client, Node& server) {
        client.ToRtr(client.NewQp(), server, 2);
        client.verbs.DestroyCq(client.cq);
      }).story;
  EXPECT_LT(story.find("What the program did wrong"), story.find("got EBUSY"));
  EXPECT_LT(story.find("got EBUSY"), story.find("First cause"));
}

TEST(Diagnosis, ARefusedChainSaysHowMuchOfItWasPosted) {
  const Told told =
      Investigate("post_recv -> EINVAL accept=2", [](Node& client, Node&) {
        ibv_recv_wr chain[3] = {{.next = &chain[1]}, {.next = &chain[2]}, {}};
        ibv_recv_wr* bad = nullptr;
        client.verbs.PostRecv(client.NewQp(), chain, &bad);
      });
  EXPECT_SAYS(told.story, "with 2 of its 3 requests posted");
  EXPECT_SAYS(told.rules, "EINVAL accept=2");
}

std::string StoryOfARun(absl::string_view plan, const Program& program) {
  StringTraceWriter trace;
  const auto run =
      faults::AppliedPlan::Create(faults::ParsePlan(plan).value(),
                                  {.check_leaks = false, .trace = &trace})
          .value();
  run->world().AddLayer([&](sim::Host& host, Verbs& below) {
    return NewTracingVerbs(below, trace, {.host = host.name()});
  });
  Node client(run->world().host("client").backend());
  Node server(run->world().host("server").backend());
  program(client, server);
  const faults::Recording recording = Read(trace.text());
  return faults::TellStory(recording, faults::Diagnose(recording).value());
}

TEST(Diagnosis, AnInjectedStatusIsNotBlamedOnThePeer) {
  EXPECT_SAYS(StoryOfARun("completion host=client -> status=RETRY_EXC_ERR",
                          [](Node& client, Node& server) {
                            const QpPair qp = Connect(client, server);
                            client.Write(qp.client, server);
                            server.Poll();
                            server.MoveTo(qp.server, IBV_QPS_ERR);
                            client.Poll(absl::Seconds(2));
                          }),
              "RETRY_EXC_ERR because that was injected");
}

TEST(Diagnosis, AFaultOnAHostWithNoCallsIsNoCause) {
  const faults::Recording recording = Read(absl::StrCat(
      kTraceHeader,
      R"({"t":1,"host":"b","kind":"call","call":1,"verb":"get_device_list"}
{"t":2,"host":"b","kind":"return","call":1,"verb":"get_device_list"}
{"t":3,"host":"idle","kind":"fault","rule":"at 3ns -> port_down"}
{"t":3,"host":"b","kind":"fault","rule":"at 3ns -> port_down"}
)"));
  EXPECT_EQ(faults::Diagnose(recording).value().first_cause()->line->host(),
            "b");
}

TEST(Diagnosis, ACallIsNotBlamedForWhereItsTraceWasCut) {
  const std::string whole = absl::StrCat(
      kTraceHeader,
      R"({"t":1,"host":"b","kind":"call","call":1,"verb":"get_device_list"})",
      "\n");
  const auto story = [](const std::string& trace) {
    const faults::Recording recording = Read(trace);
    return faults::TellStory(recording, faults::Diagnose(recording).value());
  };
  EXPECT_SAYS(story(whole), "never returned");
  EXPECT_SAYS(story(whole + R"({"t":2,"ho)"), "event in it went wrong");
  EXPECT_SAYS(story(whole + std::string(kTraceHeader)), "It joins 2 traces");
}

TEST(Diagnosis, TheRegionBehindABadKeyIsNamed) {
  EXPECT_SAYS(StoryOfARun("",
                          [](Node& client, Node& server) {
                            const ibv_mr stale = *server.mr;
                            server.verbs.DeregMr(server.mr);
                            server.verbs.RegMr(server.pd, server.buffer.data(),
                                               8, kAllAccess);
                            client.Post(Connect(client, server).client,
                                        IBV_WR_RDMA_WRITE, &stale);
                            client.Poll();
                          }),
              "was that of server/mr1, which has been deregistered");
  EXPECT_SAYS(StoryOfARun("",
                          [](Node& client, Node& server) {
                            const ibv_mr* small = server.verbs.RegMr(
                                server.pd, server.buffer.data(), 4, kAllAccess);
                            client.Post(Connect(client, server).client,
                                        IBV_WR_RDMA_WRITE, small);
                            client.Poll();
                          }),
              "of server/mr2, covers 4 bytes");
}

TEST(Diagnosis, OfThreeEqualErrnosOnlyTheFirstIsACause) {
  const Told told = Investigate("destroy_qp -> EBUSY", ConnectAndTearDown);
  EXPECT_EQ(told.rules,
            "destroy_qp host=client qp=1 nth=1 -> EBUSY\n"
            "expect destroy_cq host=client cq=1 -> EBUSY\n"
            "expect dealloc_pd host=client -> EBUSY\n");
  EXPECT_SAYS(
      told.replay,
      "destroy_cq(cq1) got EBUSY at call 13 because qp1, made at call 8, "
      "is alive: its destroy failed at call 12");
}

TEST(Diagnosis, AnEbusyWithNoLiveChildIsACause) {
  EXPECT_EQ(Investigate("destroy_cq -> EBUSY", ConnectAndTearDown).rules,
            "destroy_cq host=client cq=1 nth=1 -> EBUSY\n");
}

TEST(Diagnosis, AWrongOrderNeedsNoInjection) {
  const Told told = Investigate("", [](Node& client, Node&) {
    ibv_qp* qp = client.NewQp();
    client.ToRts(qp);
    client.verbs.DestroyCq(client.cq);
    client.verbs.DestroyQp(qp);
  });
  EXPECT_EQ(told.rules,
            "expect modify_qp host=client qp=1 to=RTS -> EINVAL\n"
            "expect destroy_cq host=client cq=1 -> EBUSY\n");
  EXPECT_SAYS(told.story, "its destroy comes only at call 12");
}

TEST(Diagnosis, RetriesBecomeOneRule) {
  const Told told = Investigate(
      "create_qp nth=2..4 -> ENOMEM\nmodify_qp to=RTR -> delay 1s ETIMEDOUT",
      [](Node& client, Node& server) {
        ibv_qp* qp = nullptr;
        for (int i = 0; i < 5; ++i) qp = client.NewQp();
        client.ToRtr(qp, server, 2);
      });
  EXPECT_EQ(told.rules,
            "create_qp host=client nth=2..4 -> ENOMEM\n"
            "modify_qp host=client qp=2 to=RTR nth=1 -> delay 1s ETIMEDOUT\n");
}

TEST(Diagnosis, ARetryLoopWithItsMiddleDroppedNeverEnds) {
  const Told told =
      Investigate("destroy_qp -> EINVAL", [](Node& client, Node&) {
        ibv_qp* qp = client.NewQp();
        for (int i = 0; i < 100; ++i) client.verbs.DestroyQp(qp);
      });
  EXPECT_EQ(told.rules, "destroy_qp host=client qp=1 nth=1+ -> EINVAL\n");
}

TEST(Diagnosis, ALimitOfTheDeviceIsASettingAndNotAFault) {
  const Told told = Investigate(
      "set host=client max_qp_init_rd_atom=4", [](Node& client, Node& server) {
        ibv_device_attr limits = {};
        client.verbs.QueryDevice(client.context, &limits);
        ibv_qp* qp = client.NewQp();
        client.ToRtr(qp, server, 2);
        client.ToRts(qp, {.read_depth = 16});
      });
  EXPECT_EQ(told.rules,
            "set max_qp_init_rd_atom=4\n"
            "expect modify_qp host=client qp=1 to=RTS -> EINVAL\n");
}

TEST(Diagnosis, AnErrorCompletionIsACauseAndItsFlushesAreNot) {
  const Told told = Investigate(
      "completion queue=send nth=3 -> status=RETRY_EXC_ERR vendor_err=0x81",
      [](Node& client, Node& server) {
        const QpPair qp = Connect(client, server);
        for (int i = 0; i < 6; ++i) client.Write(qp.client, server);
        client.Await(6);
        client.MoveTo(qp.client, IBV_QPS_RTS);
      });
  EXPECT_EQ(told.rules,
            "completion host=client qp=1 queue=send nth=3 -> "
            "status=RETRY_EXC_ERR vendor_err=0x81\n"
            "expect completion host=client qp=1 -> status=WR_FLUSH_ERR\n"
            "expect modify_qp host=client qp=1 to=RTS -> EINVAL\n");
  EXPECT_SAYS(told.story, "was flushed (3 times)");
}

TEST(Diagnosis, ARequestToADestroyedPeerWasBoundToFail) {
  const Told told = Investigate("", [](Node& client, Node&) {
    const QpPair qp = Connect(client, client);
    client.verbs.DestroyQp(qp.server);
    client.Write(qp.client, client);
    client.Await();
  });
  EXPECT_EQ(told.rules,
            "expect completion host=client qp=1 -> status=RETRY_EXC_ERR\n");
  EXPECT_SAYS(told.story, "its peer, client/qp2, had been destroyed");
}

TEST(Diagnosis, AFullQueueIsToldFromAnEnomemOutOfNowhere) {
  const Program post = [](Node& client, Node& server) {
    const QpPair qp = Connect(client, server, {.depth = 4});
    for (int i = 0; i < 5; ++i) client.Write(qp.client, server);
  };
  EXPECT_EQ(Investigate("", post).rules,
            "expect post_send host=client qp=1 -> ENOMEM\n");
  EXPECT_EQ(Investigate("post_send nth=2 -> ENOMEM", post).rules,
            "post_send host=client qp=1 nth=2 -> ENOMEM\n");
}

TEST(Diagnosis, ADeadDeviceExplainsEveryEio) {
  const Told told = Investigate("at 1ms host=client -> device_fatal",
                                [](Node& client, Node& server) {
                                  const QpPair qp = Connect(client, server);
                                  client.platform.Sleep(absl::Milliseconds(2));
                                  client.Events();
                                  client.verbs.DestroyQp(qp.client);
                                });
  EXPECT_SAYS(told.rules, "-> device_fatal\n");
  EXPECT_SAYS(told.rules, "expect destroy_qp host=client qp=1 -> EIO\n");
}

TEST(Diagnosis, APortThatWentDownExplainsATimeOut) {
  const Told told = Investigate("at 1ms host=client -> port_down",
                                [](Node& client, Node& server) {
                                  const QpPair qp = Connect(client, server);
                                  client.platform.Sleep(absl::Milliseconds(2));
                                  client.Events();
                                  client.Write(qp.client, server);
                                  client.Await();
                                });
  EXPECT_SAYS(told.rules, "port=1 -> port_down\n");
  EXPECT_SAYS(told.rules,
              "expect completion host=client qp=1 -> status=RETRY_EXC_ERR\n");
}

TEST(Diagnosis, ACallThatNeverReturnedIsAHang) {
  const Told told = Investigate("dereg_mr -> hang", ConnectAndTearDown);
  EXPECT_EQ(told.rules, "dereg_mr host=client mr=1 nth=1 -> hang\n");
  EXPECT_SAYS(told.story, "dereg_mr(mr1), call 14, never returned");
}

TEST(Diagnosis, ADestroyThatWaitsForAnAcknowledgementIsNot) {
  const Told told = Investigate("", [](Node& client, Node&) {
    ibv_qp* qp = client.NewQp({.srq = client.NewSrq()});
    client.MoveTo(qp, IBV_QPS_ERR);
    ibv_async_event event = {};
    client.verbs.GetAsyncEvent(client.context, &event);
    client.verbs.DestroyQp(qp);
  });
  EXPECT_EQ(told.rules, "expect finding kind=unacked-event\n");
}

TEST(Diagnosis, ASecondDestroyIsAFinding) {
  const Told told = Investigate("", [](Node& client, Node&) {
    client.verbs.DestroyCq(client.cq);
    client.verbs.DestroyCq(client.cq);
  });
  EXPECT_EQ(told.rules, "expect finding kind=use-after-destroy\n");
  EXPECT_SAYS(told.story, "cq1 had been destroyed at call 8");
}

TEST(Diagnosis, ATransitionThatDidNothingIsIgnored) {
  const Told told =
      Investigate("modify_qp to=ERR -> ignore", [](Node& client, Node& server) {
        const QpPair qp = Connect(client, server);
        client.MoveTo(qp.client, IBV_QPS_ERR);
        client.StateOf(qp.client);
      });
  EXPECT_EQ(told.rules, "modify_qp host=client qp=1 to=ERR nth=1 -> ignore\n");
}

TEST(Diagnosis, ASimulatedRunGivesBackTheRulesThatFired) {
  const Program program = [](Node& client, Node& server) {
    const QpPair qp = Connect(client, server);
    client.Write(qp.client, server);
    client.Await();
    client.verbs.DestroyQp(qp.client);
    client.verbs.DestroyCq(client.cq);
  };
  StringTraceWriter trace;
  const auto run =
      faults::AppliedPlan::Create(
          faults::ParsePlan(
              "set mtu=2048\npacket kind=ack -> drop\ndestroy_qp -> EBUSY\n"
              "dealloc_pd -> EIO optional")
              .value(),
          {.check_leaks = false, .trace = &trace})
          .value();
  run->world().AddLayer([&](sim::Host& host, Verbs& below) {
    return NewTracingVerbs(below, trace, {.host = host.name()});
  });
  Node client(run->world().host("client").backend());
  Node server(run->world().host("server").backend());
  program(client, server);

  EXPECT_EQ(Tell(Read(trace.text()), program).rules,
            "set mtu=2048\npacket kind=ack -> drop\ndestroy_qp -> EBUSY\n"
            "expect completion host=client qp=1 -> status=RETRY_EXC_ERR\n"
            "expect destroy_cq host=client cq=1 -> EBUSY\n");
}

TEST(Replay, ShowsWhereItFirstDiffers) {
  Scene scene("device rxe");
  Perform(scene, [](Node& client, Node& server) {
    ibv_qp* qp = client.NewQp();
    client.ToRtr(qp, server, 2);
    client.ToRts(qp, {.read_depth = 64});
  });
  const faults::Recording recording = scene.Recorded();
  EXPECT_FALSE(faults::Diagnose(recording, "rxe")->replay.first_difference);
  const std::string told = faults::TellReplay(
      recording, faults::Diagnose(recording, "strict").value());
  EXPECT_SAYS(told, "recorded:   modify_qp(qp1, RTS) returned 0 at call 11");
  EXPECT_SAYS(told, "simulated:  EINVAL because max_rd_atomic 64");
}

TEST(Report, TextFromATraceStaysText) {
  Scene scene("destroy_qp -> EBUSY");
  Perform(scene, ConnectAndTearDown);
  const faults::Recording recording = Read(absl::StrReplaceAll(
      scene.recorder.Snapshot("<b>client"),
      {{"client", R"(\"><script>\u001b[2J\nreg_mr -> EIO #)"}}));
  const faults::Diagnosis diagnosis = faults::Diagnose(recording).value();

  const std::string page = faults::TimelinePage(recording, diagnosis);
  EXPECT_SAYS(page, "&quot;&gt;&lt;script&gt;");
  EXPECT_FALSE(absl::StrContains(page, "<script"));
  EXPECT_FALSE(
      absl::StrContains(faults::TellStory(recording, diagnosis), "\x1b"));
  const faults::Plan plan = faults::PlanFromTrace(recording, diagnosis);
  EXPECT_EQ(plan.rules.size(), 3);
  EXPECT_EQ(faults::ParsePlan(faults::FormatPlan(plan)).value(), plan);
}

}  // namespace
}  // namespace faultline::field
