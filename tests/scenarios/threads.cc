// A scenario for a context that threads share.
#include <atomic>
#include <memory>

#include "gtest/gtest.h"
#include "tests/scenarios/scenarios.h"

namespace faultline::scenarios {
namespace {

// The party owns the context, so another thread finds it busy and hands it a
// function, which must wake the party and run inside its progress.
void TakeAFunctionFromAThread(Party& party) {
  Context& context = party.context();
  const auto ran = std::make_shared<bool>(false);
  const auto left = std::make_shared<std::atomic<bool>>(false);
  Platform& platform = *context.backend().platform;
  const absl::Status started =
      platform.StartThread("poster", [&context, ran, left] {
        EXPECT_FALSE(context.TryAcquire());
        context.Post([ran] { *ran = true; });
        *left = true;
      });
  party.Note(started);
  if (!started.ok()) return;
  EXPECT_EQ(context.RunUntil([&] { return *ran; }), absl::OkStatus());
  while (!*left) platform.Sleep(absl::Microseconds(100));
}

// Another thread takes the context, sends a message with it, and gives it back.
void LendToAThread(Party& party) {
  Context& context = party.context();
  const auto returned = std::make_shared<std::atomic<bool>>(false);
  Platform& platform = *context.backend().platform;
  context.Release();
  const absl::Status started =
      platform.StartThread("borrower", [&party, &context, returned] {
        EXPECT_TRUE(context.TryAcquire());
        party.Done(party.Send(2, 16));
        context.Release();
        *returned = true;
      });
  while (started.ok() && !*returned) platform.Sleep(absl::Milliseconds(1));
  EXPECT_TRUE(context.TryAcquire());
  party.Note(started);
}

void ShareBetweenThreads(Party& party) {
  ASSERT_TRUE(party.context().TryAcquire());
  party.Send(1, 16);
  TakeAFunctionFromAThread(party);
  LendToAThread(party);
  party.context().Release();
}

void ReceiveFromBothThreads(Party& party) {
  party.Receive(1, 16);
  party.Receive(2, 16);
}

}  // namespace

const Scenario kSharedContext = {"SharedContext", ShareBetweenThreads,
                                 ReceiveFromBothThreads};

}  // namespace faultline::scenarios
