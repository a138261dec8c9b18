// Matrices that start from particular faults, where the exact outcome is known.
//
//   SITUATION(Closing, ARefusedDestroyIsNamed, "destroy_qp -> EBUSY") {
//     REQUIRE_OK(s.Connect());
//     REQUIRE_SAYS(s.client().Close(), "ibv_destroy_qp");
//   }
//
// Under its own plan, every requirement must hold and every fault must fire.
// When the search adds faults, the first that does not hold ends the situation
// cleanly. Either way the faults then stop, and every context must close and
// leave nothing behind.
#ifndef FAULTLINE_TESTS_MATRICES_SITUATIONS_SITUATION_H_
#define FAULTLINE_TESTS_MATRICES_SITUATIONS_SITUATION_H_

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "faults/testing.h"
#include "tests/matrices/node.h"
#include "tests/matrices/witness.h"
#include "transport/transport.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::matrices {

// Where a callback puts its result.
struct Result : std::optional<Completion> {
  Callback callback() {
    return [this](const Completion& completion) { emplace(completion); };
  }
};

// Its task is on a host of its own. It may return early, so whatever a callback
// touches must come from here, and not from its stack.
class Situation {
 public:
  using Body = std::function<void(Situation&)>;
  static bool Register(std::string suite, std::string name, std::string plan,
                       const char* file, int line, Body body);

  Situation(sim::World& world, faults::Cell& cell);

  // A node is made when it is first named, with `options` as they are then.
  Node& node(const std::string& host);
  Node& client() { return node("client"); }
  Node& server() { return node("server"); }
  // Opens those two, unless they are open.
  absl::Status Open();
  // Opens, dials and echoes, and sets `to_server` and `to_client`.
  absl::Status Connect();
  // Cuts the client off until an echo has failed.
  absl::Status BreakByPartition();

  bool Within(absl::Duration timeout, const std::function<bool()>& condition) {
    return Eventually(world, condition, timeout);
  }
  bool Reaches(const Endpoint& endpoint, EndpointState state,
               absl::Duration timeout = absl::Seconds(90));
  bool Comes(const Result& result, absl::Duration timeout = kPrompt);

  Result& NewResult() { return cell.Make<Result>(); }
  absl::Span<char> NewBuffer(size_t size);
  // On the node's task, where alone it may be used. Empty after a failure.
  Region& Register(Node& owner, size_t size, const RegionOptions& options = {});
  // The key of a new region of the server's, open to every access.
  RemoteKey OfferMemory(size_t size);
  // A bare stream to the server's listener, with `first_bytes` sent.
  absl::StatusOr<int> OpenStream(absl::string_view first_bytes);

  sim::Fabric& fabric() { return FabricOf(world); }
  sim::HostId id(const std::string& host) { return world.host(host).id(); }

  // For the macros. False if this, or an earlier one, is an error.
  bool Require(const absl::Status& status, const char* file, int line);

  sim::World& world;
  faults::Cell& cell;
  Witness& witness;
  ContextOptions options = TwoLaneOptions();
  Endpoint to_server;
  Endpoint to_client;

 private:
  void RequireFired(const std::vector<faults::Rule>& rules, const char* file,
                    int line);
  void End();

  std::deque<Node> nodes_;
  std::deque<Region> regions_;
  std::vector<int> streams_;
  bool unmet_ = false;
};

absl::Status Holds(bool condition, absl::string_view text);
absl::Status Says(const absl::Status& status, absl::string_view words);

}  // namespace faultline::matrices

#define SITUATION(Suite, Name, plan)                                \
  void Suite##Name(Situation& s);                                   \
  [[maybe_unused]] const bool k##Suite##Name = Situation::Register( \
      #Suite, #Name, plan, __FILE__, __LINE__, Suite##Name);        \
  void Suite##Name(Situation& s)

// These return from the function that they are in, which may be a lambda.
#define REQUIRE_OK(...)                                        \
  do {                                                         \
    if (!s.Require((__VA_ARGS__), __FILE__, __LINE__)) return; \
  } while (false)
#define REQUIRE(...) REQUIRE_OK(Holds((__VA_ARGS__), #__VA_ARGS__))
#define REQUIRE_SAYS(...) REQUIRE_OK(Says(__VA_ARGS__))

#endif  // FAULTLINE_TESTS_MATRICES_SITUATIONS_SITUATION_H_
