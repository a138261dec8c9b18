#include "tools/perf/other_tool.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace faultline::perf {
namespace {

// By Test.
constexpr std::array kPerftestPrograms = {"ib_send_lat", "ib_send_bw",
                                          "ib_write_bw"};
constexpr std::array kUcxTests = {"tag_lat", "tag_bw", "ucp_put_bw"};
constexpr uint32_t kFewestOfPerftest = 5;

std::vector<std::string> PerftestCommand(const PerfCase& measurement,
                                         const ToolPlace& place) {
  std::vector<std::string> words = {
      kPerftestPrograms[static_cast<size_t>(measurement.test)],
      "--CPU-freq",
      absl::StrCat("--ib-dev=", place.device),
      absl::StrCat("--ib-port=", place.port),
      absl::StrCat("--port=", place.tcp_port),
      absl::StrCat("--size=", measurement.bytes),
      absl::StrCat("--iters=",
                   std::max(measurement.iterations, kFewestOfPerftest))};
  if (place.gid_index >= 0)
    words.push_back(absl::StrCat("--gid-index=", place.gid_index));
  return words;
}

std::vector<std::string> UcxCommand(const PerfCase& measurement,
                                    const ToolPlace& place) {
  std::vector<std::string> words = {
      "UCX_TLS=rc",
      absl::StrCat("UCX_NET_DEVICES=", place.device, ":", place.port)};
  if (place.gid_index >= 0)
    words.push_back(absl::StrCat("UCX_IB_GID_INDEX=", place.gid_index));
  words.insert(words.end(), {"ucx_perftest", "-f", "-t",
                             kUcxTests[static_cast<size_t>(measurement.test)],
                             "-p", absl::StrCat(place.tcp_port), "-s",
                             absl::StrCat(measurement.bytes), "-n",
                             absl::StrCat(measurement.iterations), "-w",
                             absl::StrCat(measurement.warm_ups())});
  if (measurement.test != Test::kSendLatency)
    words.insert(words.end(), {"-O", absl::StrCat(kWindow)});
  return words;
}

// Those of the last line that has `count` of them and nothing else.
std::vector<double> LastRow(absl::string_view output, size_t count) {
  std::vector<double> last;
  for (const absl::string_view line : absl::StrSplit(output, '\n')) {
    std::vector<double> row;
    size_t words = 0;
    for (const absl::string_view word :
         absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty())) {
      if (word == "Final:") continue;
      ++words;
      if (double number = 0; absl::SimpleAtod(word, &number))
        row.push_back(number);
    }
    if (row.size() == words && words == count) last = row;
  }
  return last;
}

}  // namespace

std::vector<std::string> CommandFor(const PerfCase& measurement,
                                    const ToolPlace& place) {
  std::vector<std::string> words = measurement.tool == Tool::kUcx
                                       ? UcxCommand(measurement, place)
                                       : PerftestCommand(measurement, place);
  if (!place.server.empty()) words.push_back(place.server);
  return words;
}

std::optional<double> ReadResult(const PerfCase& measurement,
                                 absl::string_view output) {
  constexpr double kMicro = 1e-6;
  constexpr double kMebibyte = 1 << 20;
  double seconds = 0;
  if (measurement.tool == Tool::kUcx) {
    // Iterations; three latencies, the overall one last; two bandwidths; rates.
    const std::vector<double> row = LastRow(output, 8);
    if (!row.empty()) seconds = row[3] * kMicro;
  } else if (measurement.test == Test::kSendLatency) {
    // Bytes, iterations, least, most, typical, mean, deviation, percentiles.
    const std::vector<double> row = LastRow(output, 9);
    if (!row.empty()) seconds = row[5] * kMicro;
  } else if (const std::vector<double> row = LastRow(output, 5); !row.empty()) {
    // Bytes, iterations, peak and mean MiB/s, millions a second. Of the last
    // two, take the one with more digits: they have two decimals, and six.
    if (row[4] * 1e4 > row[3]) {
      seconds = kMicro / row[4];
    } else if (row[3] > 0) {
      seconds = measurement.bytes / (row[3] * kMebibyte);
    }
  }
  return seconds > 0 ? std::optional(seconds) : std::nullopt;
}

absl::StatusOr<std::unique_ptr<ToolProcess>> ToolProcess::Start(
    std::vector<std::string> command) {
  std::vector<char*> settings;
  std::vector<char*> words;
  // A setting of the user's own counts before ours.
  for (char** setting = environ; *setting != nullptr; ++setting)
    settings.push_back(*setting);
  for (std::string& word : command) {
    if (!words.empty() || !absl::StrContains(word, '=')) {
      words.push_back(word.data());
    } else if (std::getenv(word.substr(0, word.find('=')).c_str()) == nullptr) {
      settings.push_back(word.data());
    }
  }
  settings.push_back(nullptr);
  words.push_back(nullptr);

  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    return absl::ErrnoToStatus(errno, "pipe");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDERR_FILENO);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, words[0], &files, nullptr, words.data(),
                                 settings.data());
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
  if (error == 0)
    return std::unique_ptr<ToolProcess>(new ToolProcess(pid, ends[0]));
  close(ends[0]);
  return absl::ErrnoToStatus(error, absl::StrCat("cannot start ", words[0]));
}

ToolProcess::~ToolProcess() {
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  close(output_);
}

std::string ToolProcess::ReadOutput(absl::Duration patience) const {
  std::string output;
  std::array<char, 4096> piece = {};
  pollfd wait = {.fd = output_, .events = POLLIN, .revents = 0};
  const auto limit = static_cast<int>(absl::ToInt64Milliseconds(patience));
  while (TEMP_FAILURE_RETRY(poll(&wait, 1, limit)) > 0) {
    const ssize_t size = read(output_, piece.data(), piece.size());
    if (size <= 0) break;
    output.append(piece.data(), static_cast<size_t>(size));
  }
  return output;
}

}  // namespace faultline::perf
