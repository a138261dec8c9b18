#include "faults/search/workers.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <sstream>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "faults/search/last_words.h"
#include "text/input_file.h"
#include "transport/verbs/recorder/json_line.h"

// Present in a build that measures coverage, where _exit would lose the counts.
extern "C" [[gnu::weak]] void __gcov_dump();  // NOLINT

namespace faultline::faults {
namespace {

constexpr int kMaxWorkers = 1024;
// Bounds what a worker can leak.
constexpr size_t kJobsPerProcess = 4096;
constexpr off_t kOutputKept = 16 << 10;
constexpr int kTickMs = 100;
constexpr int kRealTimeAllowance = 6;
constexpr int64_t kNoJob = -1;
constexpr size_t kLongestCgroupFile = 64 << 10;
constexpr absl::Duration kTimeForLastWords = absl::Seconds(3);

// In memory that the workers share with their parent.
struct SharedProgress {
  struct alignas(64) Slot {
    std::atomic<int64_t> job = kNoJob;
    std::atomic<off_t> output_start = 0;
  };

  std::atomic<size_t> next_job = 0;
  std::atomic<bool> stop = false;
  Slot slots[kMaxWorkers];
};

// Comes before each result in a worker's file.
struct RecordHeader {
  size_t job;
  size_t size;
};

struct Worker {
  pid_t pid = 0;       // 0 while the slot is empty.
  int exit_pipe = -1;  // A pipe that reaches its end when the worker does.
  int results = -1;
  int output = -1;
  int last_words = -1;
  off_t results_read = 0;
  int64_t last_result = kNoJob;
  // The job that it was last seen at, and the clocks when it was first seen so.
  int64_t job = kNoJob;
  absl::Duration cpu_then;
  absl::Duration real_then;
  bool timed_out = false;  // It has been asked for its last words.
};

absl::Status SystemError(absl::string_view call) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "cannot start a worker process: ", call, ": ", std::strerror(errno)));
}

absl::Duration ReadClock(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return absl::DurationFromTimespec(time);
}

absl::Duration CpuTimeOf(pid_t pid) {
  clockid_t clock = 0;
  if (clock_getcpuclockid(pid, &clock) != 0) return absl::ZeroDuration();
  return ReadClock(clock);
}

// Rounded up; INT_MAX if there is no quota. `folder` is a cgroup of either
// version.
int CoresInQuotaOf(const std::string& folder) {
  const auto read = [&](const char* name) {
    return ReadInput(folder + name, kLongestCgroupFile).value_or("");
  };
  std::istringstream words(read("/cpu.max") + read("/cpu.cfs_quota_us") +
                           read("/cpu.cfs_period_us"));
  int64_t quota = 0;
  int64_t period = 0;
  if (!(words >> quota >> period) || quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>((quota + period - 1) / period);
}

// From `start` to the end of the file, or its last `most` bytes.
std::string ReadFrom(int fd, off_t start, off_t most) {
  struct stat file = {};  // The worker shares the descriptor's position.
  fstat(fd, &file);
  const off_t end = file.st_size;
  start = std::max(start, end - std::min(end, most));
  std::string bytes(static_cast<size_t>(std::max<off_t>(end - start, 0)), '\0');
  size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t got = pread(fd, bytes.data() + done, bytes.size() - done,
                              start + static_cast<off_t>(done));
    if (got <= 0) break;
    done += static_cast<size_t>(got);
  }
  bytes.resize(done);
  return bytes;
}

void CloseFiles(Worker& worker) {
  for (const int fd :
       {worker.exit_pipe, worker.results, worker.output, worker.last_words}) {
    if (fd >= 0) close(fd);
  }
  worker = {};
}

class WorkerPool {
 public:
  WorkerPool(const Jobs& jobs, const WorkerOptions& options,
             SharedProgress& progress)
      : jobs_(jobs), options_(options), progress_(progress) {
    static const int kCores = UsableCores();
    const int wanted = options.jobs > 0 ? options.jobs : kCores;
    workers_.resize(
        std::min<size_t>(jobs.count, std::min(wanted, kMaxWorkers)));
  }

  ~WorkerPool() {
    for (Worker& worker : workers_) {
      if (worker.pid > 0) {
        kill(worker.pid, SIGKILL);
        waitpid(worker.pid, nullptr, 0);
      }
      CloseFiles(worker);
    }
  }

  absl::Status Run() {
    while (true) {
      if (!jobs_.tick()) progress_.stop = true;
      std::vector<pollfd> exit_pipes;
      bool running = false;
      for (size_t slot = 0; slot < workers_.size(); ++slot) {
        if (workers_[slot].pid == 0 && !progress_.stop &&
            progress_.next_job < jobs_.count) {
          if (absl::Status status = Start(slot); !status.ok()) return status;
        }
        running = running || workers_[slot].pid != 0;
        exit_pipes.push_back(
            {.fd = workers_[slot].exit_pipe, .events = POLLIN});
      }
      if (!running) break;
      poll(exit_pipes.data(), exit_pipes.size(), kTickMs);
      for (size_t slot = 0; slot < workers_.size(); ++slot) {
        if (workers_[slot].pid != 0) Watch(slot, exit_pipes[slot].revents != 0);
      }
    }
    if (collected_ != std::min<size_t>(progress_.next_job, jobs_.count)) {
      return absl::InternalError("a worker process was killed between cells");
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Start(size_t slot) {
    Worker& worker = workers_[slot];
    worker.results = memfd_create("faultline-results", MFD_CLOEXEC);
    worker.output = memfd_create("faultline-output", MFD_CLOEXEC);
    worker.last_words = memfd_create("faultline-last-words", MFD_CLOEXEC);
    if (worker.results < 0 || worker.output < 0 || worker.last_words < 0) {
      return SystemError("memfd_create");
    }
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return SystemError("pipe");
    worker.exit_pipe = ends[0];
    progress_.slots[slot].job = kNoJob;
    std::fflush(nullptr);
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid == 0) Work(slot, parent);
    const absl::Status status = pid < 0 ? SystemError("fork") : absl::Status();
    close(ends[1]);
    worker.pid = std::max(pid, 0);
    return status;
  }

  [[noreturn]] void Work(size_t slot, pid_t parent) {
    const Worker& self = workers_[slot];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    const rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);
    dup2(self.output, STDOUT_FILENO);
    dup2(self.output, STDERR_FILENO);
    if (jobs_.salvage != nullptr)
      CatchLastWords(self.last_words, jobs_.salvage);

    const size_t most = options_.process_per_cell ? 1 : kJobsPerProcess;
    std::string record;
    bool fit = true;
    for (size_t done = 0; fit && done < most && !progress_.stop; ++done) {
      const size_t index = progress_.next_job++;
      if (index >= jobs_.count) break;
      progress_.slots[slot].output_start = lseek(self.output, 0, SEEK_CUR);
      progress_.slots[slot].job = static_cast<int64_t>(index);
      record.assign(sizeof(RecordHeader), '\0');
      fit = jobs_.run(index, record);
      const RecordHeader header = {index, record.size() - sizeof header};
      std::memcpy(record.data(), &header, sizeof header);
      if (internal::WriteFully(self.results, record) != 0) _exit(1);
      progress_.slots[slot].job = kNoJob;
    }
    if (__gcov_dump != nullptr) __gcov_dump();
    _exit(0);
  }

  void Watch(size_t slot, bool pipe_closed) {
    Worker& worker = workers_[slot];
    // A child of the worker may hold the pipe, so ask in any case.
    int status = 0;
    const bool ending = pipe_closed && progress_.slots[slot].job == kNoJob;
    const pid_t ended = waitpid(worker.pid, &status, ending ? 0 : WNOHANG);
    if (ended == worker.pid || (ended < 0 && errno == ECHILD)) {
      Collect(slot, status);
      return;
    }
    TakeResults(worker);
    // It is dying, or its job closed every descriptor: do not spin on that.
    if (pipe_closed) poll(nullptr, 0, 1);

    const int64_t job = progress_.slots[slot].job;
    const absl::Duration cpu = CpuTimeOf(worker.pid);
    const absl::Duration real = ReadClock(CLOCK_MONOTONIC);
    if (worker.timed_out) {
      if (real - worker.real_then > kTimeForLastWords)
        kill(worker.pid, SIGKILL);
    } else if (job != worker.job || job == kNoJob) {
      worker.job = job;
      worker.cpu_then = cpu;
      worker.real_then = real;
    } else if (cpu - worker.cpu_then > options_.cell_timeout ||
               real - worker.real_then >
                   options_.cell_timeout * kRealTimeAllowance) {
      worker.timed_out = true;
      worker.real_then = real;
      kill(worker.pid, jobs_.salvage != nullptr ? kLastWordsSignal : SIGKILL);
    }
  }

  // Those that it has written whole since the last time.
  void TakeResults(Worker& worker) {
    const std::string file =
        ReadFrom(worker.results, worker.results_read, INT64_MAX);
    absl::string_view rest = file;
    RecordHeader header = {};
    while (rest.size() >= sizeof header) {
      std::memcpy(&header, rest.data(), sizeof header);
      rest.remove_prefix(sizeof header);
      if (header.job >= jobs_.count || header.size > rest.size()) break;
      jobs_.on_result(header.job,
                      {.bytes = std::string(rest.substr(0, header.size))});
      rest.remove_prefix(header.size);
      ++collected_;
      worker.results_read += static_cast<off_t>(sizeof header + header.size);
      worker.last_result = static_cast<int64_t>(header.job);
    }
  }

  void Collect(size_t slot, int wait_status) {
    Worker& worker = workers_[slot];
    TakeResults(worker);
    const int64_t job = progress_.slots[slot].job;
    if (job != kNoJob && job != worker.last_result) {
      jobs_.on_result(
          static_cast<size_t>(job),
          {.end = worker.timed_out ? JobResult::End::kTimedOut
                                   : JobResult::End::kDied,
           .bytes = ReadFrom(worker.output, progress_.slots[slot].output_start,
                             kOutputKept),
           .wait_status = wait_status,
           .last_words = ReadFrom(worker.last_words, 0, INT64_MAX)});
      ++collected_;
    }
    CloseFiles(worker);
  }

  const Jobs& jobs_;
  const WorkerOptions& options_;
  SharedProgress& progress_;
  std::vector<Worker> workers_;
  size_t collected_ = 0;
};

}  // namespace

absl::Status RunJobs(const Jobs& jobs, const WorkerOptions& options) {
  const auto progress = MapShared<SharedProgress>();
  if (progress == nullptr) return SystemError("mmap");
  return WorkerPool(jobs, options, *progress).Run();
}

int UsableCores() {
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : 1;
  const std::string groups =
      ReadInput("/proc/self/cgroup", kLongestCgroupFile).value_or("");
  for (const absl::string_view line : absl::StrSplit(groups, '\n')) {
    // "0::/a/b", or in the first version "4:cpu,cpuacct:/a/b".
    const std::vector<std::string> parts =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    for (std::string path = parts[2];; path.erase(path.rfind('/'))) {
      cores =
          std::min(cores, CoresInQuotaOf("/sys/fs/cgroup/" + parts[1] + path));
      if (!absl::StrContains(path, '/')) break;
    }
  }
  return cores;
}

}  // namespace faultline::faults
