// Runs callbacks when the process is about to die of a signal.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_FATAL_SIGNALS_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_FATAL_SIGNALS_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace faultline::internal {

class FatalSignalListener {
 public:
  // Runs in the handler. `signal` is a name, such as "SIGSEGV".
  virtual void OnFatalSignal(absl::string_view signal) = 0;

 protected:
  ~FatalSignalListener() = default;
};

// The first call installs handlers for SIGSEGV, SIGBUS, SIGILL, SIGFPE and
// SIGABRT. They call each listener that this process added, and then leave the
// signal to whatever handled it before. Any thread may call either function.
absl::Status AddFatalSignalListener(FatalSignalListener& listener);
void RemoveFatalSignalListener(FatalSignalListener& listener);

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_FATAL_SIGNALS_H_
