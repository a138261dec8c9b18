// Real threads, sockets and epoll, over a simulated NIC behind one lock.
#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tests/scenarios/scenarios.h"
#include "transport/transport.h"
#include "verbs_sim/world.h"

namespace faultline::transport_tests {
namespace {

class LockedNic : public Verbs {
 public:
  LockedNic()
      : clock_([this] {
          while (running_) {
            RealPlatform().Sleep(absl::Microseconds(100));
            const std::lock_guard lock(mutex_);
            world_.RunFor(absl::Microseconds(100));
          }
        }) {}
  ~LockedNic() override {
    running_ = false;
    clock_.join();
    for (const sim::Finding& finding : world_.Finish()) {
      ADD_FAILURE() << finding.ToString();
    }
  }

#define FAULTLINE_LOCKED(Method, name, family, convention, Result, params, \
                         args)                                             \
  Result Method params override {                                          \
    const std::lock_guard lock(mutex_);                                    \
    return below_.Method args;                                             \
  }
  FAULTLINE_VERB_LIST(FAULTLINE_LOCKED)
#undef FAULTLINE_LOCKED

  std::unique_ptr<Context> Open() {
    return Context::Open({this, &RealPlatform()}, scenarios::FiveLanes().client)
        .value();
  }

 private:
  std::mutex mutex_;
  sim::World world_{{.external_clock = true}};
  Verbs& below_ = world_.host("host").verbs();
  std::atomic<bool> running_{true};
  std::thread clock_;
};

constexpr int kThreads = 3;
constexpr int kEach = 200;
constexpr absl::Duration kLongWait = absl::Seconds(60);

// Each post waits for the last, so a lost wake-up would stop it for good.
TEST(Threads, EveryPostWakesASleepingOwner) {
  LockedNic nic;
  const std::unique_ptr<Context> context = nic.Open();
  int ran = 0;
  std::vector<std::atomic<int>> answered(kThreads);
  std::vector<std::thread> threads;
  for (std::atomic<int>& answers : answered) {
    threads.emplace_back([&] {
      for (int i = 0; i < kEach; ++i) {
        context->Post([&] {
          ++ran;
          ++answers;
          answers.notify_one();
        });
        answers.wait(i);
      }
    });
  }
  EXPECT_EQ(
      context->RunUntil([&] { return ran == kThreads * kEach; }, kLongWait),
      absl::OkStatus());
  for (std::thread& thread : threads) thread.join();
}

TEST(Threads, TakeTurnsAtOneContextWhileAnotherSleepsInEpoll) {
  LockedNic nic;
  const std::unique_ptr<Context> server = nic.Open();
  const std::string address = server->Listen("127.0.0.1:0").value();
  std::vector<int> next(kThreads);
  int received = 0;
  server->SetActiveHandler(1, [&](EndpointId, absl::string_view payload) {
    EXPECT_EQ(payload[1], static_cast<char>(next[payload[0]]++));
    ++received;
  });
  std::thread serving([&] {
    EXPECT_EQ(server->RunUntil([&] { return received == kThreads * kEach; },
                               kLongWait),
              absl::OkStatus());
    EXPECT_EQ(server->Close(), absl::OkStatus());
  });

  const std::unique_ptr<Context> client = nic.Open();
  Endpoint endpoint = client->ConnectAndWait(address).value();
  const auto counters = endpoint.counters();
  std::vector<std::thread> threads;
  for (char thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (int sent = 0; sent < kEach; std::this_thread::yield()) {
        EXPECT_LE(counters->bytes_sent.value(), 2 * kThreads * kEach);
        if (!client->TryAcquire()) continue;
        const char payload[] = {thread, static_cast<char>(sent)};
        const absl::Status status =
            endpoint.SendActive(1, {payload, 2}, nullptr);
        client->Progress();
        client->Release();
        if (IsTryAgain(status)) continue;
        ASSERT_EQ(status, absl::OkStatus());
        ++sent;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(client->Close(), absl::OkStatus());
  serving.join();
}

}  // namespace
}  // namespace faultline::transport_tests
