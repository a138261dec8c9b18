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
#include <new>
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
struct Board {
  struct alignas(64) Seat {
    std::atomic<int64_t> job = kNoJob;
    std::atomic<off_t> output_start = 0;
  };

  std::atomic<size_t> next_job = 0;
  std::atomic<size_t> ended = 0;
  Seat seats[kMaxWorkers];
};

// Comes before each result in a worker's file.
struct RecordHeader {
  size_t job;
  size_t size;
};

struct Worker {
  pid_t pid = 0;      // 0 while the seat is empty.
  int lifeline = -1;  // A pipe that reaches its end when the worker does.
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

void Vacate(Worker& worker) {
  for (const int fd : {worker.lifeline, worker.results, worker.output}) {
    if (fd >= 0) close(fd);
  }
  worker = {};
}

class Pool {
 public:
  Pool(size_t count, Job job, const WorkerOptions& options, Board& board)
      : count_(count),
        job_(job),
        options_(options),
        board_(board),
        results_(count) {
    const int jobs = options.jobs > 0 ? options.jobs : UsableCores();
    workers_.resize(std::min<size_t>(count, std::min(jobs, kMaxWorkers)));
  }

  ~Pool() {
    for (Worker& worker : workers_) {
      if (worker.pid > 0) {
        kill(worker.pid, SIGKILL);
        waitpid(worker.pid, nullptr, 0);
      }
      Vacate(worker);
    }
  }

  absl::StatusOr<std::vector<JobResult>> Run(
      absl::FunctionRef<void(size_t)> tick) {
    while (true) {
      std::vector<pollfd> lifelines;
      bool running = false;
      for (size_t seat = 0; seat < workers_.size(); ++seat) {
        if (workers_[seat].pid == 0 && board_.next_job < count_) {
          if (absl::Status status = Start(seat); !status.ok()) return status;
        }
        running = running || workers_[seat].pid != 0;
        lifelines.push_back({.fd = workers_[seat].lifeline, .events = POLLIN});
      }
      if (!running) break;
      poll(lifelines.data(), lifelines.size(), kTickMs);
      for (size_t seat = 0; seat < workers_.size(); ++seat) {
        if (workers_[seat].pid != 0) Watch(seat, lifelines[seat].revents != 0);
      }
      tick(board_.ended);
    }
    if (collected_ != count_) {
      return absl::InternalError("a worker process was killed between cells");
    }
    return std::move(results_);
  }

 private:
  absl::Status Start(size_t seat) {
    Worker& worker = workers_[seat];
    worker.results = memfd_create("faultline-results", MFD_CLOEXEC);
    worker.output = memfd_create("faultline-output", MFD_CLOEXEC);
    if (worker.results < 0 || worker.output < 0) {
      return SystemError("memfd_create");
    }
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return SystemError("pipe");
    worker.lifeline = ends[0];
    board_.seats[seat].job = kNoJob;
    std::fflush(nullptr);
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid == 0) Work(seat, parent);
    const absl::Status status = pid < 0 ? SystemError("fork") : absl::Status();
    close(ends[1]);
    worker.pid = std::max(pid, 0);
    return status;
  }

  [[noreturn]] void Work(size_t seat, pid_t parent) {
    const Worker& self = workers_[seat];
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
      const size_t index = board_.next_job++;
      if (index >= count_) break;
      board_.seats[seat].output_start = lseek(self.output, 0, SEEK_CUR);
      board_.seats[seat].job = static_cast<int64_t>(index);
      record.assign(sizeof(RecordHeader), '\0');
      fit = job_(index, record);
      const RecordHeader header = {index, record.size() - sizeof header};
      std::memcpy(record.data(), &header, sizeof header);
      if (internal::WriteFully(self.results, record) != 0) _exit(1);
      board_.seats[seat].job = kNoJob;
      ++board_.ended;
    }
    if (__gcov_dump != nullptr) __gcov_dump();
    _exit(0);
  }

  void Watch(size_t seat, bool lifeline_cut) {
    Worker& worker = workers_[seat];
    // A child of the worker may hold the lifeline, so ask in any case.
    int status = 0;
    const bool ending = lifeline_cut && board_.seats[seat].job == kNoJob;
    const pid_t ended = waitpid(worker.pid, &status, ending ? 0 : WNOHANG);
    if (ended == worker.pid || (ended < 0 && errno == ECHILD)) {
      Collect(seat, status);
      return;
    }
    // It is dying, or its job closed every descriptor: do not spin on that.
    if (lifeline_cut) poll(nullptr, 0, 1);

    const int64_t job = board_.seats[seat].job;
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

  void Collect(size_t seat, int wait_status) {
    Worker& worker = workers_[seat];
    int64_t unfinished = board_.seats[seat].job;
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
          .bytes = ReadFrom(worker.output, board_.seats[seat].output_start,
                            kOutputKept),
          .wait_status = wait_status};
      ++collected_;
      ++board_.ended;
    }
    Vacate(worker);
  }

  const size_t count_;
  const Job job_;
  const WorkerOptions& options_;
  Board& board_;
  std::vector<Worker> workers_;
  std::vector<JobResult> results_;
  size_t collected_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<JobResult>> RunJobs(
    size_t count, Job job, const WorkerOptions& options,
    absl::FunctionRef<void(size_t ended)> tick) {
  void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return SystemError("mmap");
  auto results = Pool(count, job, options, *new (memory) Board).Run(tick);
  munmap(memory, sizeof(Board));
  return results;
}

}  // namespace faultline::faults
