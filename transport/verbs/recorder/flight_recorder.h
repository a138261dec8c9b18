// Remembers what a service asked of its NIC, cheaply enough to leave on, and
// writes it as a trace when something goes wrong. See docs/traces.md.
//
//   auto recorder = FlightRecorder::Create(*HardwareBackend(),
//                                          {.path = "/var/tmp/store.trace"});
//   options.hooks.on_poisoned = recorder->PoisonHook();
//   auto context = Context::Open(recorder->backend(), options);
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_FLIGHT_RECORDER_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_FLIGHT_RECORDER_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "../../platform/backend.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace faultline {

struct FlightRecorderOptions {
  // Each write replaces this file. May be empty if only Snapshot is used.
  std::string path;
  // Begins the name of each object: "host0/qp2".
  std::string host = "host0";
  // How many posts and completions are kept, at 32 bytes each. Rounded up to a
  // power of two; at most 2^24.
  size_t operations = 4096;
  // How many destroyed objects keep their history. Live ones all do.
  size_t destroyed_objects = 256;
  // Writes the file on SIGSEGV, SIGBUS, SIGILL, SIGFPE and SIGABRT, and then
  // passes the signal to the handler that was there before.
  bool write_on_fatal_signal = false;
};

// Any thread may call. Threads that share a recorder share the counter of its
// ring, so give each busy context its own. It keeps no payload, key or address.
// It must outlive everything made through backend().
class FlightRecorder {
 public:
  static absl::StatusOr<FlightRecorder> Create(Backend below,
                                               FlightRecorderOptions options);
  FlightRecorder(FlightRecorder&&) noexcept;
  FlightRecorder& operator=(FlightRecorder&&) noexcept;
  ~FlightRecorder();

  // `below`, with the recorder in front of its verbs.
  Backend backend() const;

  // The trace as it stands. `reason` is written into it.
  std::string Snapshot(absl::string_view reason) const;
  // Writes that to the file.
  absl::Status Write(absl::string_view reason) const;
  // For a signal handler of your own: allocates nothing, and waits for no lock
  // for long. Returns 0 or an errno.
  int WriteFromSignalHandler(absl::string_view reason) const;

  // For Hooks::on_poisoned. The hook never blocks: it writes the file on a
  // thread of the platform, once more if it is called again meanwhile. It does
  // nothing after the recorder has gone.
  std::function<void(const absl::Status& cause)> PoisonHook() const;
  // How the hook's latest write went.
  absl::Status poison_write_status() const;

 private:
  class State;
  explicit FlightRecorder(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_FLIGHT_RECORDER_H_
