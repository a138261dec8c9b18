// Contexts on simulated hosts under a fault plan, which the test itself drives.
// Each test of this folder is the smallest run that once broke a promise of
// docs/promises.md.
#ifndef FAULTLINE_TESTS_PROMISES_CLUSTER_H_
#define FAULTLINE_TESTS_PROMISES_CLUSTER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "faults/apply/apply.h"
#include "gtest/gtest.h"
#include "tests/scenarios/party.h"
#include "tests/transport/pair.h"
#include "transport/transport.h"
#include "verbs_sim/world.h"

#define ASSERT_OK(...) ASSERT_EQ((__VA_ARGS__), absl::OkStatus())
#define EXPECT_OK(...) EXPECT_EQ((__VA_ARGS__), absl::OkStatus())

namespace faultline::promises {

using scenarios::Pattern;
using transport_tests::Result;

// The two ends of a connection.
struct Ends {
  Endpoint dialed;
  Endpoint accepted;
};

// Memory that peers may use in every way.
struct Exposed {
  RemoteKey Key() const { return region.Key().value(); }

  std::string bytes;
  Region region;
};

struct Received {
  Completion result;
  // Empty unless the result is done.
  std::string bytes;
};

// Where Revoke or Deregister puts its latest answer.
struct Answer : std::optional<absl::Status> {
  Region::Done callback() {
    return [this](const absl::Status& status) { emplace(status); };
  }
  bool ok() const { return has_value() && value().ok(); }
};

ContextOptions Reconnecting();

// At its end every rule of the plan must have fired. The faults then stop, the
// contexts must close, and the world must have no finding.
class Cluster {
 public:
  using Operation = absl::FunctionRef<absl::Status(Callback&&)>;
  // Enough for anything that no fault holds up.
  static constexpr absl::Duration kPatience = absl::Seconds(5);

  explicit Cluster(absl::string_view plan = "");
  ~Cluster();

  // The context listens at Address(host).
  Context& Open(const std::string& host, ContextOptions options = {});
  static std::string Address(const std::string& host) { return host + ":7000"; }
  // Opens either host with the default options, unless it is open.
  Ends Connect(const std::string& from, const std::string& to);
  Context& context(const std::string& host) { return *nodes_.at(host).context; }
  // Closes and destroys the context, while no other makes progress.
  void Leave(const std::string& host);

  // A busy program: the host makes progress only once in each `interval`, first
  // at the end of one. Zero is the usual.
  void SetPace(const std::string& host, absl::Duration interval);
  // Makes progress on every host until `condition` holds; false if it does not.
  bool Until(absl::FunctionRef<bool()> condition,
             absl::Duration timeout = kPatience);
  void RunFor(absl::Duration duration);
  bool Reconnects(const Ends& ends, uint32_t generation);

  // Fires the plan's rule `point name=NAME`.
  void Mark(absl::string_view name);
  void StopFaults() { plan_->StopFaults(); }

  // Calls `call` until it stops saying "try again".
  absl::Status Retry(absl::FunctionRef<absl::Status()> call,
                     absl::Duration timeout = kPatience);
  // Each waits for its result, and makes up a failed one if none comes.
  Completion Do(Operation operation, absl::Duration timeout = kPatience);
  Completion Send(Endpoint& to, uint64_t tag, std::string bytes);
  Completion Put(Endpoint& to, const RemoteKey& key, std::string bytes,
                 absl::Duration timeout = kPatience);
  Completion Flush(Endpoint& to);
  // From one peer, or with a Context from any.
  template <typename Source>
  Received Receive(Source& source, uint64_t tag, size_t room = 1 << 15) {
    std::string& buffer = Make<std::string>(room, '\0');
    const Completion result = Do([&](Callback&& done) {
      return source
          .Receive(tag, {buffer.data(), room}, std::move(done),
                   {.timeout = kPatience / 2})
          .status();
    });
    return {result, buffer.substr(0, result.status.ok() ? result.length : 0)};
  }

  // An object that outlives the contexts, for a callback or a NIC to touch.
  template <typename T, typename... Args>
  T& Make(Args&&... args) {
    const auto object = std::make_shared<T>(std::forward<Args>(args)...);
    kept_.push_back(object);
    return *object;
  }
  // It starts as Pattern(0, size).
  Exposed& Expose(const std::string& host, size_t size);

  sim::World& world() { return plan_->world(); }

 private:
  struct Node {
    std::unique_ptr<Context> context;
    Endpoint accepted;
    absl::Duration interval;
    absl::Duration next_progress;
  };

  std::unique_ptr<faults::AppliedPlan> plan_;
  std::vector<std::shared_ptr<void>> kept_;
  std::string log_;
  std::map<std::string, Node> nodes_;
};

// Whether the receive is done, with exactly those bytes.
testing::AssertionResult Holds(const Received& received,
                               absl::string_view bytes);

}  // namespace faultline::promises

#endif  // FAULTLINE_TESTS_PROMISES_CLUSTER_H_
