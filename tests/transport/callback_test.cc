// Callback owns its function, whichever way it keeps it.
#include <array>
#include <functional>
#include <memory>
#include <utility>

#include "gtest/gtest.h"
#include "transport/transport.h"

namespace faultline::transport_tests {
namespace {

// `callback` counts its calls in `calls`, of which it holds one share.
void ExpectOneOwner(Callback callback, const std::shared_ptr<int>& calls) {
  Callback moved = std::move(callback);
  Callback assigned = [calls](const Completion&) {};
  assigned = std::move(moved);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_TRUE(callback == nullptr && moved == nullptr);
  EXPECT_EQ(calls.use_count(), 2);
  assigned({});
  EXPECT_EQ(*calls, 1);
  assigned = nullptr;
  EXPECT_FALSE(assigned);
  EXPECT_EQ(calls.use_count(), 1);
}

TEST(Callback, ASmallFunctionIsDestroyedOnce) {
  auto calls = std::make_shared<int>();
  Callback callback = [calls](const Completion&) { ++*calls; };
  ExpectOneOwner(std::move(callback), calls);
}

TEST(Callback, ALargeFunctionIsDestroyedOnce) {
  auto calls = std::make_shared<int>();
  Callback callback = [calls, steps = std::array<int, 16>{1}](
                          const Completion&) { *calls += steps[0]; };
  ExpectOneOwner(std::move(callback), calls);
}

TEST(Callback, AnEmptyFunctionMakesANullOne) {
  void (*pointer)(const Completion&) = nullptr;
  EXPECT_FALSE(Callback(pointer));
  EXPECT_FALSE(Callback(std::function<void(const Completion&)>()));
  pointer = [](const Completion&) {};
  EXPECT_TRUE(Callback(pointer));
}

}  // namespace
}  // namespace faultline::transport_tests
