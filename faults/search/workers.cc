#include "faults/search/workers.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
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

// In memory that the workers share with their parent.
struct SharedProgress {
  struct alignas(64) Slot {
    std::atomic<int64_t> job = kNoJob;
    std::atomic<off_t> output_start = 0;
  };

  std::atomic<size_t> next_job = 0;
  std::atomic<size_t> ended = 0;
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
  // The job that it was last seen at, and the clocks when it was first seen so.
  int64_t job = kNoJob;
  absl::Duration cpu_then;
  absl::Duration real_then;
  int64_t killed_at_job = kNoJob;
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

int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return 1;
  return CPU_COUNT(&cores);
}

// From `start` to the end of the file, or its last `most` bytes.
std::string ReadFrom(int fd, off_t start, off_t most) {
  const off_t end = lseek(fd, 0, SEEK_END);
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
  for (const int fd : {worker.exit_pipe, worker.results, worker.output}) {
    if (fd >= 0) close(fd);
  }
  worker = {};
}

class WorkerPool {
 public:
  WorkerPool(size_t count, WorkerJob job, const WorkerOptions& options,
             SharedProgress& progress)
      : count_(count),
        job_(job),
        options_(options),
        progress_(progress),
        results_(count) {
    const int jobs = options.jobs > 0 ? options.jobs : UsableCores();
    workers_.resize(std::min<size_t>(count, std::min(jobs, kMaxWorkers)));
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

  absl::StatusOr<std::vector<JobResult>> Run(
      absl::FunctionRef<void(size_t)> tick) {
    while (true) {
      std::vector<pollfd> exit_pipes;
      bool running = false;
      for (size_t slot = 0; slot < workers_.size(); ++slot) {
        if (workers_[slot].pid == 0 && progress_.next_job < count_) {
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
      tick(progress_.ended);
    }
    if (collected_ != count_) {
      return absl::InternalError("a worker process was killed between cells");
    }
    return std::move(results_);
  }

 private:
  absl::Status Start(size_t slot) {
    Worker& worker = workers_[slot];
    worker.results = memfd_create("faultline-results", MFD_CLOEXEC);
    worker.output = memfd_create("faultline-output", MFD_CLOEXEC);
    if (worker.results < 0 || worker.output < 0) {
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

    const size_t most = options_.process_per_cell ? 1 : kJobsPerProcess;
    std::string record;
    bool fit = true;
    for (size_t done = 0; fit && done < most; ++done) {
      const size_t index = progress_.next_job++;
      if (index >= count_) break;
      progress_.slots[slot].output_start = lseek(self.output, 0, SEEK_CUR);
      progress_.slots[slot].job = static_cast<int64_t>(index);
      record.assign(sizeof(RecordHeader), '\0');
      fit = job_(index, record);
      const RecordHeader header = {index, record.size() - sizeof header};
      std::memcpy(record.data(), &header, sizeof header);
      if (internal::WriteFully(self.results, record) != 0) _exit(1);
      progress_.slots[slot].job = kNoJob;
      ++progress_.ended;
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
    // It is dying, or its job closed every descriptor: do not spin on that.
    if (pipe_closed) poll(nullptr, 0, 1);

    const int64_t job = progress_.slots[slot].job;
    const absl::Duration cpu = CpuTimeOf(worker.pid);
    const absl::Duration real = ReadClock(CLOCK_MONOTONIC);
    if (job != worker.job || job == kNoJob) {
      worker.job = job;
      worker.cpu_then = cpu;
      worker.real_then = real;
    } else if (cpu - worker.cpu_then > options_.cell_timeout ||
               real - worker.real_then >
                   options_.cell_timeout * kRealTimeAllowance) {
      worker.killed_at_job = job;
      kill(worker.pid, SIGKILL);
    }
  }

  void Collect(size_t slot, int wait_status) {
    Worker& worker = workers_[slot];
    int64_t unfinished = progress_.slots[slot].job;
    const std::string file = ReadFrom(worker.results, 0, INT64_MAX);
    absl::string_view rest = file;
    RecordHeader header = {};
    while (rest.size() >= sizeof header) {
      std::memcpy(&header, rest.data(), sizeof header);
      rest.remove_prefix(sizeof header);
      if (header.job >= count_ || header.size > rest.size()) break;
      results_[header.job].bytes = std::string(rest.substr(0, header.size));
      rest.remove_prefix(header.size);
      ++collected_;
      if (static_cast<int64_t>(header.job) == unfinished) unfinished = kNoJob;
    }
    if (unfinished != kNoJob) {
      results_[static_cast<size_t>(unfinished)] = {
          .end = worker.killed_at_job == kNoJob ? JobResult::End::kDied
                                                : JobResult::End::kTimedOut,
          .bytes = ReadFrom(worker.output, progress_.slots[slot].output_start,
                            kOutputKept),
          .wait_status = wait_status};
      ++collected_;
      ++progress_.ended;
    }
    CloseFiles(worker);
  }

  const size_t count_;
  const WorkerJob job_;
  const WorkerOptions& options_;
  SharedProgress& progress_;
  std::vector<Worker> workers_;
  std::vector<JobResult> results_;
  size_t collected_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<JobResult>> RunJobs(
    size_t count, WorkerJob job, const WorkerOptions& options,
    absl::FunctionRef<void(size_t ended)> tick) {
  const auto progress = MapShared<SharedProgress>();
  if (progress == nullptr) return SystemError("mmap");
  return WorkerPool(count, job, options, *progress).Run(tick);
}

}  // namespace faultline::faults
