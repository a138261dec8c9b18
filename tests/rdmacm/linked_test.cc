// librdmacm for code that is linked to the simulator, and plans' rules about
// it.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "faults/apply/apply.h"
#include "faults/plan/parse.h"
#include "faults/search/catalog.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "transport/verbs/recorder/trace_writer.h"
#include "verbs_sim/world.h"

namespace faultline {
namespace {

using sim::Host;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

// A blocking event channel with one id. The first host is 10.0.0.1.
struct CmEnd {
  CmEnd() : channel(rdma_create_event_channel()) {
    EXPECT_EQ(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), 0);
  }
  ~CmEnd() {
    if (request != nullptr) rdma_destroy_id(request);
    if (id != nullptr) rdma_destroy_id(id);
    if (channel != nullptr) rdma_destroy_event_channel(channel);
  }

  static sockaddr_in At(const char* ip) {
    return {AF_INET, htons(7000), {inet_addr(ip)}};
  }
  int Resolve(const char* ip = "10.0.0.1") const {
    sockaddr_in to = At(ip);
    return rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&to),
                             1000);
  }
  void Listen() const {
    sockaddr_in any = At("0.0.0.0");
    EXPECT_EQ(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&any)), 0);
    EXPECT_EQ(rdma_listen(id, 1), 0);
  }
  void Dial(const char* ip = "10.0.0.1") {
    EXPECT_EQ(Resolve(ip), 0);
    EXPECT_EQ(Next(), RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, 1000), 0);
    EXPECT_EQ(Next(), RDMA_CM_EVENT_ROUTE_RESOLVED);
    rdma_conn_param no_qp = {.qp_num = 1};
    EXPECT_EQ(rdma_connect(id, &no_qp), 0);
  }
  // The type of the next event, or -1.
  int Next() {
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(channel, &event) != 0) return -1;
    const int type = event->event;
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST) request = event->id;
    rdma_ack_cm_event(event);
    return type;
  }

  rdma_event_channel* channel;
  rdma_cm_id* id = nullptr;
  rdma_cm_id* request = nullptr;
};

// A synchronous id with a QP; with no `host`, a listener.
rdma_cm_id* NewEndpoint(const char* host) {
  const rdma_addrinfo hints = {.ai_flags = host == nullptr ? RAI_PASSIVE : 0,
                               .ai_family = AF_INET};
  rdma_addrinfo* info = nullptr;
  EXPECT_EQ(rdma_getaddrinfo(host, "7000", &hints, &info), 0);
  ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1}, .sq_sig_all = 1};
  rdma_cm_id* id = nullptr;
  EXPECT_EQ(rdma_create_ep(&id, info, nullptr, &attr), 0);
  rdma_freeaddrinfo(info);
  return id;
}

// Passes a number from "client" to "server" with blocking calls alone.
void AddExchange(sim::World& world, int& received) {
  world.Run("server", [&received](Host&) {
    rdma_cm_id* listener = NewEndpoint(nullptr);
    rdma_cm_id* id = nullptr;
    ASSERT_EQ(rdma_listen(listener, 1), 0);
    ASSERT_EQ(rdma_get_request(listener, &id), 0);
    ibv_mr* mr = rdma_reg_msgs(id, &received, sizeof(received));
    ASSERT_EQ(rdma_post_recv(id, nullptr, &received, sizeof(received), mr), 0);
    ASSERT_EQ(rdma_accept(id, nullptr), 0);
    ibv_wc wc = {};
    ASSERT_EQ(rdma_get_recv_comp(id, &wc), 1);
    rdma_disconnect(id);
    rdma_dereg_mr(mr);
    rdma_destroy_ep(id);
    rdma_destroy_ep(listener);
  });
  world.Run("client", [](Host&) {
    rdma_cm_id* id = NewEndpoint("server");
    int number = 42;
    ibv_mr* mr = rdma_reg_msgs(id, &number, sizeof(number));
    ASSERT_EQ(rdma_connect(id, nullptr), 0);
    ASSERT_EQ(rdma_post_send(id, nullptr, &number, sizeof(number), mr, 0), 0);
    ibv_wc wc = {};
    ASSERT_EQ(rdma_get_send_comp(id, &wc), 1);
    rdma_disconnect(id);
    rdma_dereg_mr(mr);
    rdma_destroy_ep(id);
  });
}

class LinkedCm : public ::testing::Test {
 protected:
  // Ends the previous world, if any.
  sim::World& Start(const std::string& plan = "") {
    applied_.reset();
    trace_ = std::make_unique<StringTraceWriter>();
    applied_ = faults::AppliedPlan::Create(faults::ParsePlan(plan).value(),
                                           {.trace = trace_.get()})
                   .value();
    return applied_->world();
  }

  std::vector<std::string> Finish() {
    std::vector<std::string> texts;
    for (const sim::Finding& finding : applied_->world().Finish()) {
      texts.push_back(finding.ToString().substr(sizeof("faultline:")));
    }
    return texts;
  }

  std::string trace() const { return trace_->text(); }

 private:
  std::unique_ptr<StringTraceWriter> trace_;
  std::unique_ptr<faults::AppliedPlan> applied_;
};

TEST_F(LinkedCm, SynchronousIdsCarryAMessageInEveryOrder) {
  for (int seed = 0; seed < 20; ++seed) {
    int received = 0;
    AddExchange(Start("seed " + std::to_string(seed)), received);
    EXPECT_THAT(Finish(), IsEmpty()) << seed;
    EXPECT_EQ(received, 42);
  }
}

TEST_F(LinkedCm, AWorldInheritsNothingFromOneThatHung) {
  int received = 0;
  AddExchange(Start("seed 7"), received);
  Finish();
  const std::string first = trace();
  EXPECT_THAT(first,
              AllOf(HasSubstr(R"("cm_call","function":"rdma_get_request")"),
                    HasSubstr(R"("cm_event","type":"ESTABLISHED")")));

  AddExchange(Start("cm_event type=ROUTE_RESOLVED -> drop"), received);
  EXPECT_THAT(
      Finish(),
      ElementsAre(AllOf(
          StartsWith("hang"),
          HasSubstr("client/task1 waits for an event on client/cm_channel1, "
                    "the channel of a synchronous id"))));

  AddExchange(Start("seed 7"), received);
  EXPECT_THAT(Finish(), IsEmpty());
  EXPECT_EQ(trace(), first);
}

TEST_F(LinkedCm, EachHostHasItsOwnContextsAndPorts) {
  sim::World& world = Start();
  std::vector<ibv_context*> contexts;
  for (const char* name : {"a", "b"}) {
    world.Run(name, [&](Host&) {
      const CmEnd end;
      end.Listen();
      ibv_context** list = rdma_get_devices(nullptr);
      contexts.push_back(list[0]);
      rdma_free_devices(list);
      sleep(1);
    });
  }
  EXPECT_THAT(Finish(), IsEmpty());
  ASSERT_EQ(contexts.size(), 2);
  EXPECT_NE(contexts[0], contexts[1]);
}

TEST_F(LinkedCm, PollEpollAndNonBlockingReadsWaitOnVirtualTime) {
  sim::World& world = Start("cm_event -> delay 30s");
  world.Run("client", [&](Host&) {
    CmEnd end;
    ASSERT_EQ(fcntl(end.channel->fd, F_SETFL, O_NONBLOCK), 0);
    ASSERT_EQ(end.Resolve(), 0);
    EXPECT_EQ(end.Next(), -1);
    EXPECT_EQ(errno, EAGAIN);
    pollfd ready = {.fd = end.channel->fd, .events = POLLIN};
    EXPECT_EQ(poll(&ready, 1, 29'000), 0);
    EXPECT_EQ(poll(&ready, 1, -1), 1);
    EXPECT_EQ(absl::ToInt64Seconds(world.now()), 30);
    EXPECT_EQ(end.Next(), RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(poll(&ready, 1, 0), 0);

    const int set = epoll_create1(0);
    epoll_event event = {.events = EPOLLIN | EPOLLET};
    ASSERT_EQ(epoll_ctl(set, EPOLL_CTL_ADD, end.channel->fd, &event), 0);
    ASSERT_EQ(rdma_resolve_route(end.id, 1000), 0);
    EXPECT_EQ(epoll_wait(set, &event, 1, -1), 1);
    EXPECT_EQ(absl::ToInt64Seconds(world.now()), 60);
    EXPECT_EQ(end.Next(), RDMA_CM_EVENT_ROUTE_RESOLVED);
    close(set);

    rdma_conn_param no_qp = {};
    ASSERT_EQ(rdma_connect(end.id, &no_qp), 0);
    int type = -1;
    while (type < 0) type = end.Next();
    EXPECT_EQ(type, RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(absl::ToInt64Seconds(world.now()), 90);
  });
  EXPECT_THAT(Finish(), IsEmpty());
}

TEST_F(LinkedCm, TheMainThreadCanPlayBothEndsOverLoopback) {
  Start();
  {
    setenv("FAULTLINE_HOST", "server", 1);
    CmEnd server;
    setenv("FAULTLINE_HOST", "client", 1);
    CmEnd client;
    unsetenv("FAULTLINE_HOST");
    server.Listen();
    client.Dial("127.0.0.1");
    ASSERT_EQ(server.Next(), RDMA_CM_EVENT_CONNECT_REQUEST);
    EXPECT_NE(server.request->verbs, client.id->verbs);
    EXPECT_EQ(rdma_reject(server.request, nullptr, 0), 0);
    EXPECT_EQ(client.Next(), RDMA_CM_EVENT_REJECTED);
  }
  EXPECT_THAT(Finish(), IsEmpty());
}

TEST_F(LinkedCm, ACrashedServerIsUnreachableAndLeaksNothing) {
  sim::World& world = Start();
  world.Run("server", [](Host& host) {
    const CmEnd end;
    end.Listen();
    host.Crash();
  });
  world.Run("client", [&](Host&) {
    CmEnd end;
    end.Dial();
    EXPECT_EQ(end.Next(), RDMA_CM_EVENT_UNREACHABLE);
  });
  EXPECT_THAT(Finish(), IsEmpty());
  EXPECT_GE(world.now(), absl::Seconds(64));
}

TEST_F(LinkedCm, AForgottenIdOrChannelIsALeakButTheLibrarysPdIsNot) {
  Start().Run("client", [](Host&) {
    CmEnd end;
    end.Resolve();
    ASSERT_EQ(end.Next(), RDMA_CM_EVENT_ADDR_RESOLVED);
    end.id = nullptr;
    end.channel = nullptr;
  });
  EXPECT_THAT(
      Finish(),
      ElementsAre(StartsWith("leak: client/cm_id1, made by client/task1"),
                  StartsWith("leak: client/cm_channel1")));
}

TEST_F(LinkedCm, ARegionThatOutlivesItsIdLeaksTheLibrarysPd) {
  Start().Run("client", [](Host&) {
    rdma_cm_id* id = NewEndpoint("client");
    int number = 0;
    ibv_mr* mr = rdma_reg_msgs(id, &number, sizeof(number));
    rdma_destroy_ep(id);
    EXPECT_EQ(rdma_dereg_mr(mr), 0);
  });
  EXPECT_THAT(Finish(), ElementsAre(StartsWith("leak: client/pd1")));
}

TEST_F(LinkedCm, ADestroyThatThePlanRefusesInsideTheLibraryIsNoLeak) {
  for (const std::string verb :
       {"destroy_qp", "destroy_cq", "destroy_comp_channel", "dealloc_pd"}) {
    Start(verb + " nth=1 -> EBUSY").Run("client", [](Host&) {
      rdma_destroy_ep(NewEndpoint("client"));
    });
    EXPECT_THAT(Finish(), IsEmpty()) << verb;
    EXPECT_THAT(trace(), HasSubstr(R"("fault")"));
  }
}

TEST_F(LinkedCm, DestroyingAnIdWaitsForAnotherTaskToAcknowledge) {
  for (const bool acknowledge : {true, false}) {
    sim::World& world = Start();
    world.Run("client", [&](Host&) {
      CmEnd end;
      end.Resolve();
      rdma_cm_event* event = nullptr;
      ASSERT_EQ(rdma_get_cm_event(end.channel, &event), 0);
      world.Run("client", [=](Host&) {
        sleep(3);
        if (acknowledge) rdma_ack_cm_event(event);
      });
      rdma_destroy_id(std::exchange(end.id, nullptr));
      EXPECT_GE(world.now(), absl::Seconds(3));
    });
    if (acknowledge) {
      EXPECT_THAT(Finish(), IsEmpty());
    } else {
      EXPECT_THAT(Finish(),
                  ElementsAre(AllOf(
                      StartsWith("unacked-event"),
                      HasSubstr("rdma_destroy_id would block for ever on "
                                "client/cm_id1: events read 1, acknowledged 0; "
                                "the oldest left is ADDR_RESOLVED"))));
    }
  }
}

TEST_F(LinkedCm, ADestroyedIdIsReportedWithTheCallAndTheDestroyer) {
  const std::pair<std::string, void (*)(rdma_cm_id*)> uses[] = {
      {"rdma_destroy_qp", rdma_destroy_qp},
      {"rdma_destroy_srq", rdma_destroy_srq},
      {"rdma_destroy_ep", rdma_destroy_ep},
      {"rdma_destroy_id", [](rdma_cm_id* id) { rdma_destroy_id(id); }},
      {"rdma_accept", [](rdma_cm_id* id) { rdma_accept(id, nullptr); }},
      {"rdma_get_src_port", [](rdma_cm_id* id) { rdma_get_src_port(id); }}};
  for (const auto& use : uses) {
    Start().Run("client", [&](Host&) {
      CmEnd end;
      rdma_destroy_id(end.id);
      use.second(std::exchange(end.id, nullptr));
    });
    EXPECT_THAT(
        Finish(),
        ElementsAre(StartsWith(
            "use-after-destroy: " + use.first +
            " got client/cm_id1, which was destroyed by client/task1 at ")));
  }
}

TEST_F(LinkedCm, ADestroyedChannelIsReportedAlsoThroughItsId) {
  Start().Run("client", [](Host&) {
    CmEnd end;
    rdma_destroy_event_channel(end.channel);
    EXPECT_EQ(end.Next(), -1);
    EXPECT_EQ(end.Resolve(), -1);
    end.channel = nullptr;
  });
  EXPECT_THAT(
      Finish(),
      ElementsAre(HasSubstr("rdma_get_cm_event got client/cm_channel1, which "
                            "was destroyed by client/task1"),
                  HasSubstr("rdma_resolve_addr got client/cm_id1, an id of "
                            "client/cm_channel1, which was destroyed"),
                  HasSubstr("rdma_destroy_id got client/cm_id1, an id of")));
}

TEST_F(LinkedCm, ASecondAcknowledgementIsReported) {
  Start().Run("client", [](Host&) {
    const CmEnd end;
    end.Resolve();
    rdma_cm_event* event = nullptr;
    ASSERT_EQ(rdma_get_cm_event(end.channel, &event), 0);
    EXPECT_EQ(rdma_ack_cm_event(event), 0);
    EXPECT_EQ(rdma_ack_cm_event(event), -1);
  });
  EXPECT_THAT(Finish(), ElementsAre(StartsWith(
                            "use-after-destroy: rdma_ack_cm_event got the "
                            "ADDR_RESOLVED event of client/cm_id1")));
}

TEST_F(LinkedCm, AFailedGetRequestIsNoLeakOfTheCallers) {
  sim::World& world = Start("create_comp_channel host=server -> EMFILE");
  world.Run("server", [](Host&) {
    rdma_cm_id* listener = NewEndpoint(nullptr);
    rdma_cm_id* id = nullptr;
    ASSERT_EQ(rdma_listen(listener, 1), 0);
    EXPECT_EQ(rdma_get_request(listener, &id), -1);
    EXPECT_EQ(errno, EMFILE);
    rdma_destroy_ep(listener);
  });
  world.Run("client", [](Host&) {
    rdma_cm_id* id = NewEndpoint("server");
    EXPECT_EQ(rdma_connect(id, nullptr), -1);
    rdma_destroy_ep(id);
  });
  EXPECT_THAT(Finish(), IsEmpty());
}

TEST_F(LinkedCm, TheSearchDropsNoEventOfASynchronousId) {
  const auto drops = [](const char* rule) {
    const faults::Site site = {faults::ParsePlan(rule).value().rules.at(0),
                               faults::FaultStage::kCmEvent};
    return std::ranges::count(
        faults::FaultsAt(site, faults::FaultKinds::Default()), "drop",
        &faults::Fault::label);
  };
  EXPECT_EQ(drops("cm_event -> pass"), 1);
  EXPECT_EQ(drops("cm_event kind=synchronous -> pass"), 0);

  Start("cm_event kind=synchronous -> drop").Run("client", [](Host&) {
    CmEnd end;
    end.Resolve();
    EXPECT_EQ(end.Next(), RDMA_CM_EVENT_ADDR_RESOLVED);
    NewEndpoint("client");
  });
  EXPECT_THAT(Finish(),
              ElementsAre(HasSubstr(
                  "client/cm_channel2, the channel of a synchronous id")));
}

TEST_F(LinkedCm, AHangInEpollOrSelectNamesTheChannel) {
  const int set = epoll_create1(0);
  sim::World& world = Start();
  world.Run("a", [set](Host&) {
    const CmEnd end;
    epoll_event event = {.events = EPOLLIN};
    ASSERT_EQ(epoll_ctl(set, EPOLL_CTL_ADD, end.channel->fd, &event), 0);
    epoll_wait(set, &event, 1, -1);
  });
  world.Run("b", [](Host&) {
    const CmEnd end;
    fd_set readable = {};
    FD_SET(end.channel->fd, &readable);
    select(end.channel->fd + 1, &readable, nullptr, nullptr, nullptr);
  });
  EXPECT_THAT(Finish(), ElementsAre(AllOf(
                            HasSubstr("waits for an event on a/cm_channel1"),
                            HasSubstr("waits for an event on b/cm_channel1"))));
  close(set);
}

TEST_F(LinkedCm, RulesHitTheCallsAndEventsOfTheHostThatTheyName) {
  sim::World& world = Start(
      "rdma_resolve_addr host=a nth=1 -> ENODEV\n"
      "rdma_resolve_addr host=a nth=2 -> delay 5s\n"
      "cm_event host=a type=ADDR_RESOLVED -> become ADDR_ERROR\n"
      "cm_event host=b type=ADDR_RESOLVED -> duplicate");
  world.Run("a", [&](Host&) {
    CmEnd end;
    EXPECT_EQ(end.Resolve(), -1);
    EXPECT_EQ(errno, ENODEV);
    EXPECT_EQ(end.Resolve(), 0);
    EXPECT_GE(world.now(), absl::Seconds(5));
    EXPECT_EQ(end.Next(), RDMA_CM_EVENT_ADDR_ERROR);
  });
  world.Run("b", [](Host&) {
    CmEnd end;
    EXPECT_EQ(end.Resolve(), 0);
    EXPECT_EQ(end.Next(), RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(end.Next(), RDMA_CM_EVENT_ADDR_RESOLVED);
  });
  EXPECT_THAT(Finish(), IsEmpty());
  EXPECT_THAT(trace(),
              HasSubstr(R"("function":"rdma_resolve_addr","errno":"ENODEV")"));
}

TEST_F(LinkedCm, ADeadDeviceIsRemovedFromItsIds) {
  Start("at 1s host=client -> device_fatal").Run("client", [](Host&) {
    CmEnd end;
    end.Resolve();
    EXPECT_EQ(end.Next(), RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(end.Next(), RDMA_CM_EVENT_DEVICE_REMOVAL);
  });
  EXPECT_THAT(Finish(), IsEmpty());
}

TEST_F(LinkedCm, ATaskResolvesOnlyNumbersAndTheNamesOfHosts) {
  sim::World& world = Start();
  world.host("first");
  world.Run("second", [](Host&) {
    addrinfo* found = nullptr;
    EXPECT_EQ(getaddrinfo("third", "7", nullptr, &found), EAI_NONAME);
    ASSERT_EQ(getaddrinfo("second", "7", nullptr, &found), 0);
    EXPECT_STREQ(
        inet_ntoa(reinterpret_cast<sockaddr_in*>(found->ai_addr)->sin_addr),
        "10.0.0.2");
    freeaddrinfo(found);
  });
  EXPECT_THAT(Finish(), IsEmpty());
}

TEST_F(LinkedCm, DlopenGivesTheSimulatorsLibrary) {
  void* library = dlopen("librdmacm.so.1", RTLD_NOW);
  ASSERT_NE(library, nullptr);
  EXPECT_EQ(dlvsym(library, "rdma_connect", "RDMACM_1.0"), &rdma_connect);
  EXPECT_STREQ(rdma_event_str(RDMA_CM_EVENT_REJECTED),
               "RDMA_CM_EVENT_REJECTED");
}

}  // namespace
}  // namespace faultline
