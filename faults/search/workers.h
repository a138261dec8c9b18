// Runs jobs in forked processes, so that one that crashes or spins costs only
// its own result.
#ifndef FAULTLINE_FAULTS_SEARCH_WORKERS_H_
#define FAULTLINE_FAULTS_SEARCH_WORKERS_H_

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "faults/search/options.h"

namespace faultline::faults {

// A T that this process shares with those that it forks; null with errno set on
// failure. What its constructor leaves alone is zero, and takes no memory.
template <typename T>
std::shared_ptr<T> MapShared() {
  void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  return {new (memory) T, [](T* value) { munmap(value, sizeof(T)); }};
}

struct JobResult {
  enum class End : uint8_t { kReturned, kDied, kTimedOut };

  End end = End::kReturned;
  // What the job returned; otherwise the end of what it printed.
  std::string bytes;
  int wait_status = 0;     // For kDied.
  std::string last_words;  // Unless it returned; see last_words.h.
};

struct Jobs {
  size_t count = 0;
  // In a worker: appends the result of job `index` to `bytes`. Returns false if
  // the process may be unfit for another job.
  absl::FunctionRef<bool(size_t index, std::string& bytes)> run;
  // In a worker, for CatchLastWords; null if it is to have none.
  const std::function<std::string()>* salvage = nullptr;
  // In the caller, soon after each job, and in no fixed order.
  absl::FunctionRef<void(size_t index, JobResult result)> on_result;
  // In the caller, now and then. After false no further job starts.
  absl::FunctionRef<bool()> tick;
};

// Starts the jobs in order. No worker outlives the call or this process.
absl::Status RunJobs(const Jobs& jobs, const WorkerOptions& options);

// The cores that this process may use, by its affinity and its cgroup's quota.
int UsableCores();

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_WORKERS_H_
