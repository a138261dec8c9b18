// One end of a conversation between two builds of the transport. All of this
// folder is compiled against every release, so it may use only the public API
// of the oldest.
#ifndef FAULTLINE_TESTS_RELEASES_SESSION_H_
#define FAULTLINE_TESTS_RELEASES_SESSION_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "transport/transport.h"

namespace faultline::releases {

// The plan in `run` gives the devices this limit.
inline constexpr size_t kMaxMsgSz = 65536;
// The only one in use beside 0.
inline constexpr uint16_t kMatchingContext = 0xa55a;

// Bytes that depend on `seed`, and on their position with no short period.
std::string Pattern(uint64_t seed, size_t size);

enum class Role { kListener, kDialer };

struct SessionOptions {
  Role role = Role::kListener;
  // Where both ends leave notes for each other.
  std::string folder;
  ContextOptions context;
  // What both ends must find for inject_limit().
  size_t inject_limit = 8152;
  // Whether a reconnect may fail one receive in each matching context.
  bool may_suspect_loss = false;
};

// Whatever goes wrong ends the process with status 1, and names the step.
class Session {
 public:
  using Operation = absl::FunctionRef<absl::Status(Callback&&)>;
  using Part = void (*)(Session&);

  // Opens the context, and listens or learns where to dial.
  explicit Session(SessionOptions options);

  // Dials or accepts, and makes that endpoint the peer.
  void Connect();
  absl::StatusOr<Endpoint> Dial();
  // Plays a step twice: with the dialer as initiator, and then the listener.
  void BothWays(absl::string_view name, Part initiator, Part target);
  void Name(absl::string_view step) { step_ = std::string(step); }

  // Makes progress until `call` stops saying "try again".
  void Retry(absl::FunctionRef<absl::Status()> call);
  // Starts an operation whose result must be done, or else must pass `check`.
  void Start(Operation operation,
             std::function<void(const Completion&)> check = nullptr);
  // Waits for the results of all that was started.
  void Finish();
  // Starts an operation and waits for its result, whatever that is.
  Completion Try(Operation operation);
  Completion Do(Operation operation);
  void Flush();
  void Until(absl::FunctionRef<bool()> condition, absl::string_view what);

  // Returns when both ends have called it. It travels as a signal.
  void Meet();
  // The same by files, so that nothing is on the wire afterwards.
  void MeetOutOfBand();
  void SendKey(const Region& region);
  RemoteKey ReceiveKey();

  // Memory that lasts as long as the session.
  std::string& Keep(std::string bytes);
  Region Register(std::string& memory, const RegionOptions& options);

  void Check(bool holds, absl::string_view what) const;
  void Check(const absl::Status& status) const;
  void CheckBytes(absl::string_view got, absl::string_view expected) const;
  template <typename T>
  T Value(absl::StatusOr<T> value) const {
    Check(value.status());
    return *std::move(value);
  }

  const SessionOptions& options() const { return options_; }
  Context& context() { return *context_; }
  Endpoint& peer() { return peer_; }

 private:
  [[noreturn]] void Fail(absl::string_view why) const;
  void WriteNote(absl::string_view name, absl::string_view text) const;
  std::string AwaitNote(absl::string_view name);

  const SessionOptions options_;
  std::string step_ = "opening";
  std::string log_;
  std::string address_;
  std::deque<std::string> memory_;
  std::deque<Endpoint> accepted_;
  int outstanding_ = 0;
  uint32_t meetings_ = 0;
  std::unique_ptr<Context> context_;
  Endpoint peer_;
};

// The steps, each of which runs in both directions.
void ExchangeMessages(Session& session);
void AccessMemory(Session& session);
// These make connections of their own.
void CloseGracefully(Session& session);
void UseRevokedKeys(Session& session);
// Needs a plan that fails the first fetch-and-add of each end.
void Reconnect(Session& session);

}  // namespace faultline::releases

#endif  // FAULTLINE_TESTS_RELEASES_SESSION_H_
