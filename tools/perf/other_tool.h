// A measurement of perftest or of ucx_perftest, which must be on the PATH.
#ifndef FAULTLINE_TOOLS_PERF_OTHER_TOOL_H_
#define FAULTLINE_TOOLS_PERF_OTHER_TOOL_H_

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "tools/perf/perf_case.h"

namespace faultline::perf {

// Where one end of such a tool runs.
struct ToolPlace {
  std::string device;
  int port = 1;
  int gid_index = -1;  // The tool's own choice.
  int tcp_port = 0;
  std::string server = {};  // Its host, for a client.
};

// The words that run it, after any settings of the form NAME=VALUE.
std::vector<std::string> CommandFor(const PerfCase& measurement,
                                    const ToolPlace& place);

// The measurement's result, from what the client has printed.
std::optional<double> ReadResult(const PerfCase& measurement,
                                 absl::string_view output);

// A command that is running. Destroying this ends it.
class ToolProcess {
 public:
  // kNotFound if the program is not installed.
  static absl::StatusOr<std::unique_ptr<ToolProcess>> Start(
      std::vector<std::string> command);
  ToolProcess(const ToolProcess&) = delete;
  ToolProcess& operator=(const ToolProcess&) = delete;
  ~ToolProcess();

  // Both its streams, once they have ended, or have been silent for `patience`.
  std::string ReadOutput(absl::Duration patience) const;

 private:
  ToolProcess(pid_t pid, int output) : pid_(pid), output_(output) {}

  const pid_t pid_;
  const int output_;
};

}  // namespace faultline::perf

#endif  // FAULTLINE_TOOLS_PERF_OTHER_TOOL_H_
