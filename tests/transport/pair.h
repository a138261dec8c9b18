// Two connected contexts in a simulated world, which the test itself drives.
#ifndef FAULTLINE_TESTS_TRANSPORT_PAIR_H_
#define FAULTLINE_TESTS_TRANSPORT_PAIR_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/scenarios/scenarios.h"
#include "transport/transport.h"
#include "verbs_sim/world.h"

namespace faultline::transport_tests {

// Where a callback puts its result.
struct Result : std::optional<Completion> {
  Callback callback() {
    return [this](const Completion& completion) { emplace(completion); };
  }
};

// Whether `status` has that code, and those words in its message.
testing::AssertionResult Says(const absl::Status& status, absl::StatusCode code,
                              absl::string_view words);

// At its end the contexts must close, and the world must have no finding.
class Pair {
 public:
  Pair();
  ~Pair();

  // Layers and profile settings go in before this.
  void Connect(const scenarios::Setup& setup = scenarios::FiveLanes());
  // Another connection between the same contexts, in place of the first.
  void Reconnect();

  // Makes progress on both until `condition` holds; false if it never does.
  bool Until(absl::FunctionRef<bool()> condition,
             absl::Duration timeout = absl::Seconds(60));
  Completion Wait(Result& result);
  // Lets all that is under way finish.
  void Settle();
  void Set(absl::string_view key, absl::string_view value);

  sim::World world;
  // If set before Connect, gives each context its platform.
  std::function<Platform*(Platform& simulated)> wrap_platform;
  std::unique_ptr<Context> client;
  std::unique_ptr<Context> server;
  Endpoint to_server;
  Endpoint to_client;
  std::string log;
};

}  // namespace faultline::transport_tests

#endif  // FAULTLINE_TESTS_TRANSPORT_PAIR_H_
