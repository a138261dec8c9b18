#include "verbs_sim/remote/process_memory.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "verbs_sim/remote/mappings.h"

namespace faultline::sim::remote {
namespace {

// Below this, a second copy costs less than handing the work over.
constexpr size_t kLeastHelpedBytes = 16384;
constexpr int64_t kOfferNanos = 3'000;
constexpr int64_t kHelperSpinNanos = 50'000;
// A helper that has been stopped or killed must not stop the run. This allows
// it a second, and 50 MB/s.
constexpr int64_t kHelperPatienceNanos = 1'000'000'000;
constexpr int64_t kHelperNanosPerByte = 20;

}  // namespace

ProcessMemory::ProcessMemory(pid_t pid, Fd file, CopyJob* job, bool log_writes)
    : pid_(pid), file_(std::move(file)), job_(job), log_writes_(log_writes) {}

void ProcessMemory::LogWrite(uint64_t address, size_t length) {
  if (!log_writes_) return;
  auto range = written_.upper_bound(address);
  if (range == written_.begin() || (--range)->second < address) {
    range = written_.emplace(address, address).first;
  }
  range->second = std::max(range->second, address + length);
}

void ProcessMemory::TakeWritten(WrittenRanges& written) {
  if (!log_writes_) return;
  written.count = 0;
  while (!written_.empty() && written.count < written.ranges.size()) {
    const auto range = written_.extract(written_.begin());
    written.ranges[written.count++] = {range.key(),
                                       range.mapped() - range.key()};
  }
}

bool ProcessMemory::FindLiveThread() {
  std::error_code error;
  for (const auto& task : std::filesystem::directory_iterator(
           absl::StrCat("/proc/", pid_, "/task"), error)) {
    pid_t thread = 0;
    char byte = 0;
    // Nothing is mapped at 0, but only a live thread can say so.
    if (absl::SimpleAtoi(task.path().filename().string(), &thread) &&
        ReadProcess(thread, 0, &byte, 1) == EFAULT) {
      thread_ = thread;
      return true;
    }
  }
  return false;
}

int ProcessMemory::ThroughAThread(absl::FunctionRef<int(pid_t)> copy) {
  int error = copy(thread_);
  while (error == ESRCH && FindLiveThread()) error = copy(thread_);
  return error;
}

bool ProcessMemory::FallBack(int error) {
  if (error == ESRCH) gone_ = true;
  if (error != EPERM && error != ENOSYS) return false;
  use_file_ = file_.valid();
  if (!use_file_ && !std::exchange(complained_, true)) {
    std::fprintf(stderr,
                 "faultline: the kernel forbids reaching the memory of process "
                 "%d (%s), so its ibv_reg_mr fails with EFAULT. A program must "
                 "be dumpable at its first verb: not setuid, not unreadable, "
                 "and before any PR_SET_DUMPABLE 0.\n",
                 pid_, std::strerror(error));
  }
  return use_file_;
}

bool ProcessMemory::IsMapped(uint64_t address, uint64_t length,
                             bool writable) const {
  return IsAllMapped(absl::StrCat("/proc/", thread_, "/maps"), address,
                     address + length, writable);
}

bool ProcessMemory::CanPin(uint64_t address, uint64_t length, bool writable) {
  if (length == 0) return true;
  char byte = 0;
  return address + length > address && ReadInline(address, &byte, 1) &&
         ReadInline(address + length - 1, &byte, 1) &&
         IsMapped(address, length, writable);
}

bool ProcessMemory::ReadInline(uint64_t address, void* to, size_t length) {
  if (gone_) return false;
  if (!use_file_) {
    const int error = ThroughAThread(
        [&](pid_t thread) { return ReadProcess(thread, address, to, length); });
    if (error == 0 || !FallBack(error)) return error == 0;
  }
  return ReadThroughFile(address, to, length);
}

// A NIC keeps its pinned pages whatever mprotect says of them later, and so
// does the file.
bool ProcessMemory::Read(uint64_t address, void* to, size_t length) {
  return ReadInline(address, to, length) ||
         (!gone_ && ReadThroughFile(address, to, length));
}

bool ProcessMemory::ReadThroughFile(uint64_t address, void* to, size_t length) {
  const ssize_t size =
      pread(file_.get(), to, length, static_cast<off_t>(address));
  if (size == 0 && length > 0) gone_ = true;
  return size == static_cast<ssize_t>(length);
}

bool ProcessMemory::Write(uint64_t address, const void* from, size_t length) {
  return WriteInline(address, from, length) ||
         (!gone_ && WriteThroughFile(address, from, length));
}

bool ProcessMemory::WriteInline(uint64_t address, const void* from,
                                size_t length) {
  if (gone_) return false;
  LogWrite(address, length);
  if (!use_file_) {
    const int error = ThroughAThread([&](pid_t thread) {
      return WriteProcess(thread, address, from, length);
    });
    if (error == 0 || !FallBack(error)) return error == 0;
  }
  return WriteThroughFile(address, from, length);
}

bool ProcessMemory::WriteThroughFile(uint64_t address, const void* from,
                                     size_t length) {
  const auto write = [&](size_t offset, size_t count) {
    const ssize_t size =
        pwrite(file_.get(), static_cast<const char*>(from) + offset, count,
               static_cast<off_t>(address + offset));
    if (size == 0 && count > 0) gone_ = true;
    return size == static_cast<ssize_t>(count);
  };
  const size_t head = length - std::min(length, sizeof(uint64_t));
  return write(0, head) && write(head, length - head);
}

bool ProcessMemory::CopyFrom(uint64_t address, Memory& source,
                             uint64_t source_address, size_t length) {
  const auto* sender = dynamic_cast<ProcessMemory*>(&source);
  if (job_ == nullptr || length < kLeastHelpedBytes || sender == nullptr ||
      gone_ || sender->gone_) {
    return false;
  }
  if (offers_to_skip_ > 0) {
    --offers_to_skip_;
    return false;
  }
  job_->from = sender->pid_;
  job_->to = pid_;
  job_->from_address = source_address;
  job_->to_address = address;
  job_->length = length;
  const uint64_t number =
      (job_->ticket / CopyJob::kStates + 1) * CopyJob::kStates;
  job_->ticket = number + CopyJob::kOffered;
  if (!AwaitHelper(number, length)) {
    offers_missed_ = std::min(offers_missed_ + 1, 16);
    offers_to_skip_ = offers_missed_ / 4;
    return false;
  }
  offers_missed_ = 0;
  LogWrite(address, length);
  return true;
}

bool ProcessMemory::AwaitHelper(uint64_t number, size_t length) {
  const int64_t start = MonotonicNanos();
  const int64_t patience =
      kHelperPatienceNanos + static_cast<int64_t>(length) * kHelperNanosPerByte;
  for (;;) {
    uint64_t ticket = job_->ticket;
    const uint64_t state = ticket - number;
    if (state == CopyJob::kDone || state == CopyJob::kFailed) {
      return state == CopyJob::kDone;
    }
    const int64_t waited = MonotonicNanos() - start;
    if (waited > (state == CopyJob::kOffered ? kOfferNanos : patience) &&
        job_->ticket.compare_exchange_strong(ticket, number + CopyJob::kNone)) {
      return false;
    }
    if (waited > kHelperSpinNanos) sched_yield();
    Relax();
  }
}

}  // namespace faultline::sim::remote
