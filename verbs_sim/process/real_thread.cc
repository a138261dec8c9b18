#include "verbs_sim/process/real_thread.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::sim {

std::string RealProcess::Describe() const {
  if (number == 0) return program;
  return absl::StrCat(program, " (process ", number, " of ", host, ")");
}

ThreadStatus StatusOfThread(pid_t tid) {
  const std::string text =
      remote::ReadSmallFile(absl::StrCat("/proc/", tid, "/status"));
  ThreadStatus status;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    // NSpid has a number for each namespace, and the run's is the last.
    const auto last = [&line](int base) {
      return std::strtoull(line.data() + line.rfind('\t') + 1, nullptr, base);
    };
    if (absl::ConsumePrefix(&line, "State:\t")) status.state = line.front();
    if (absl::StartsWith(line, "Tgid:")) {
      status.process = static_cast<pid_t>(last(10));
    } else if (absl::StartsWith(line, "NSpid:")) {
      status.inner_tid = static_cast<pid_t>(last(10));
    } else if (absl::StartsWith(line, "TracerPid:")) {
      status.traced = last(10) != 0;
    } else if (absl::StartsWith(line, "SigPnd:") ||
               absl::StartsWith(line, "ShdPnd:")) {
      status.pending |= last(16);
    } else if (absl::StartsWith(line, "SigBlk:")) {
      status.blocked = last(16);
      break;
    }
  }
  return status;
}

std::string RealThread::Describe() const {
  return absl::StrCat("thread ", number, " of ", process.Describe());
}

std::string RealThread::ReadProcFile(absl::string_view name) const {
  return remote::ReadSmallFile(
      absl::StrCat("/proc/", process.pid, "/task/", tid, "/", name));
}

bool RealThread::Read(uint64_t address, void* to, size_t length) const {
  return remote::ReadProcess(tid, address, to, length) == 0;
}

bool RealThread::Write(uint64_t address, const void* from,
                       size_t length) const {
  return remote::WriteProcess(tid, address, from, length) == 0;
}

std::vector<int> RealThread::Descriptors() const {
  std::vector<int> open;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(
           absl::StrCat("/proc/", tid, "/fd"), error)) {
    if (int fd = -1; absl::SimpleAtoi(entry.path().filename().string(), &fd))
      open.push_back(fd);
  }
  return open;
}

remote::Fd RealThread::CopyDescriptor(int fd) const {
  const remote::Fd& owner = pidfd.valid() ? pidfd : process.pidfd;
  return remote::Fd(
      static_cast<int>(syscall(SYS_pidfd_getfd, owner.get(), fd, 0)));
}

int RealThread::Borrow(int fd) {
  return borrowed.emplace_back(CopyDescriptor(fd)).get();
}

uint64_t RealThread::PendingSignals() {
  const uint64_t pending = may_have_signals ? StatusOfThread(tid).pending : 0;
  may_have_signals = pending != 0;
  return pending;
}

std::string RealThread::Host() const {
  if (process.number != 0) return process.host;
  const std::string prefix = absl::StrCat(remote::kHostVariable, "=");
  uint64_t list = Peek<uint64_t>(process.environment).value_or(0);
  while (const uint64_t entry = Peek<uint64_t>(list).value_or(0)) {
    list += sizeof(entry);
    std::string start(prefix.size(), '\0');
    if (!Read(entry, start.data(), start.size()) || start != prefix) continue;
    std::string host;
    while (const char c =
               Peek<char>(entry + start.size() + host.size()).value_or(0)) {
      host += c;
    }
    if (!host.empty()) return host;
  }
  return remote::kDefaultHost;
}

}  // namespace faultline::sim
