// The injecting table under real threads. faults/apply tests what it injects.
#include <atomic>
#include <cerrno>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "faults/inject/injecting_verbs.h"
#include "faults/inject/injector.h"
#include "faults/plan/parse.h"
#include "gtest/gtest.h"
#include "transport/platform/platform.h"
#include "transport/verbs/verbs.h"

namespace faultline::faults {
namespace {

class UnsupportedVerbs : public Verbs {
 public:
#define FAULTLINE_REFUSE(Method, name, family, convention, Result, params, \
                         args)                                             \
  Result Method params override {                                          \
    [](auto...) {} args;                                                   \
    return FailedResult<Result>(Verb::k##Method, EOPNOTSUPP);              \
  }
  FAULTLINE_VERB_LIST(FAULTLINE_REFUSE)
#undef FAULTLINE_REFUSE
};

// Frees its handles, as a real provider does, and always has a completion.
class HeapVerbs final : public UnsupportedVerbs {
 public:
  ibv_cq* CreateCq(ibv_context*, int, void*, ibv_comp_channel*, int) override {
    return new ibv_cq();
  }
  int DestroyCq(ibv_cq* cq) override {
    delete cq;
    return 0;
  }
  int PollCq(ibv_cq*, int, ibv_wc* wc) override {
    *wc = {};
    return 1;
  }
};

class Threads : public testing::Test, public InjectorObserver {
 protected:
  void Start(absl::string_view plan) {
    injector_ = Injector::Create(ParsePlan(plan).value(),
                                 {.log_sites = true, .observer = this})
                    .value();
    verbs_ = InjectingVerbs::Create(*injector_, {&below_, &RealPlatform()});
  }
  ibv_cq* NewCq() { return verbs_->CreateCq(nullptr, 1, nullptr, nullptr, 0); }
  void OnFiring(const Firing& /*firing*/) override {
    if (firings_++ == 0) first_firing_.set_value();
  }

  HeapVerbs below_;
  std::unique_ptr<Injector> injector_;
  std::unique_ptr<InjectingVerbs> verbs_;
  std::atomic<int> firings_ = 0;
  std::promise<void> first_firing_;
};

TEST_F(Threads, CountEveryMatchOnce) {
  Start("destroy_cq every=4 -> EBUSY\ncompletion every=5 -> corrupt=byte_len");
  std::atomic<int> destroys = 0;
  std::atomic<int> refusals = 0;
  std::atomic<int> corrupted = 0;
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 250; ++i) {
        ibv_cq* cq = NewCq();
        ibv_wc wc;
        EXPECT_EQ(verbs_->PollCq(cq, 1, &wc), 1);
        if (wc.byte_len != 0) ++corrupted;
        for (++destroys; verbs_->DestroyCq(cq) == EBUSY; ++destroys) ++refusals;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(corrupted, 200);
  EXPECT_EQ(refusals, destroys / 4);
  EXPECT_EQ(firings_, corrupted + refusals);
}

TEST_F(Threads, AHungCallBlocksNoOtherAndEndsWhenFaultsStop) {
  Start("destroy_cq nth=1 -> hang");
  std::atomic<int> result = -1;
  std::thread hung([&] { result = verbs_->DestroyCq(NewCq()); });
  first_firing_.get_future().wait();
  EXPECT_EQ(verbs_->DestroyCq(NewCq()), 0);
  EXPECT_EQ(result, -1);
  injector_->Stop();
  hung.join();
  EXPECT_EQ(result, 0);
}

}  // namespace
}  // namespace faultline::faults
