// Runs jobs in forked processes, so that one that crashes or spins costs only
// its own result.
#ifndef FAULTLINE_FAULTS_SEARCH_WORKERS_H_
#define FAULTLINE_FAULTS_SEARCH_WORKERS_H_

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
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
  int wait_status = 0;  // For kDied.
};

// Appends the result of job `index` to `bytes`. Returns false if the process
// may be unfit for another job.
using WorkerJob = absl::FunctionRef<bool(size_t index, std::string& bytes)>;

// Runs jobs 0 to `count` - 1, which see memory as it is at this call, and calls
// `tick` now and then with the number that have ended. No worker outlives the
// call or this process.
absl::StatusOr<std::vector<JobResult>> RunJobs(
    size_t count, WorkerJob job, const WorkerOptions& options,
    absl::FunctionRef<void(size_t ended)> tick);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_WORKERS_H_
