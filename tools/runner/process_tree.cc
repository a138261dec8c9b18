#include "tools/runner/process_tree.h"

#include <dirent.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "verbs_sim/remote/system.h"

namespace faultline::runner {
namespace {

using sim::remote::ReadSmallFile;
using enum BlockedOn;

struct WaitingCall {
  enum Limit : uint8_t { kNone, kPointer, kMillis };
  long number;
  absl::string_view name;
  BlockedOn blocked_on;
  Limit limit = kNone;
  size_t argument = 0;  // Which, from 1, holds the limit.
};

constexpr WaitingCall kWaitingCalls[] = {
    {SYS_read, "read", kFile},
    {SYS_readv, "read", kFile},
    {SYS_recvfrom, "recv", kSocket},
    {SYS_recvmsg, "recv", kSocket},
    {SYS_accept, "accept", kConnection},
    {SYS_accept4, "accept", kConnection},
    {SYS_wait4, "wait", kOther},
    {SYS_waitid, "wait", kOther},
    {SYS_rt_sigsuspend, "sigsuspend", kOther},
    {SYS_rt_sigtimedwait, "sigwait", kOther, WaitingCall::kPointer, 3},
    {SYS_futex, "futex", kOther, WaitingCall::kPointer, 4},
    {SYS_ppoll, "poll", kPoll, WaitingCall::kPointer, 3},
    {SYS_pselect6, "select", kPoll, WaitingCall::kPointer, 5},
    {SYS_epoll_pwait, "epoll_wait", kPoll, WaitingCall::kMillis, 4},
#ifdef SYS_poll
    {SYS_pause, "pause", kOther},
    {SYS_poll, "poll", kPoll, WaitingCall::kMillis, 3},
    {SYS_select, "select", kPoll, WaitingCall::kPointer, 5},
    {SYS_epoll_wait, "epoll_wait", kPoll, WaitingCall::kMillis, 4},
#endif
};

std::vector<std::string> WordsOf(absl::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
}

uint64_t NumberIn(const std::string& word, int base = 0) {
  return std::strtoull(word.c_str(), nullptr, base);
}

std::vector<pid_t> NumberedEntries(const std::string& path) {
  std::vector<pid_t> numbers;
  DIR* directory = opendir(path.c_str());
  if (directory == nullptr) return numbers;
  while (const dirent* entry = readdir(directory)) {
    pid_t number = 0;
    if (absl::SimpleAtoi(entry->d_name, &number)) numbers.push_back(number);
  }
  closedir(directory);
  return numbers;
}

// The fields of a stat file from the third, the state, on.
std::vector<std::string> StatFields(const std::string& folder) {
  const std::string text = ReadSmallFile(absl::StrCat(folder, "/stat"));
  return WordsOf(absl::string_view(text).substr(text.rfind(')') + 1));
}

uint64_t StatusField(const std::string& folder, absl::string_view key,
                     int base) {
  const std::string text = ReadSmallFile(absl::StrCat(folder, "/status"));
  const size_t at = text.find(absl::StrCat("\n", key, ":"));
  return at == text.npos ? 0 : NumberIn(text.substr(at + key.size() + 2), base);
}

pid_t ParentOf(pid_t pid) {
  const std::vector<std::string> fields =
      StatFields(absl::StrCat("/proc/", pid));
  return fields.size() < 2 ? 0 : static_cast<pid_t>(NumberIn(fields[1]));
}

bool HasReceiveTimeout(pid_t pid, int fd) {
  const sim::remote::Fd process = sim::remote::OpenPidfd(pid);
  const sim::remote::Fd socket(
      static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), fd, 0)));
  timeval limit = {};
  socklen_t size = sizeof limit;
  getsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, &size);
  return timerisset(&limit);
}

void ReadWait(pid_t pid, const std::string& folder, ThreadState& state) {
  // The call's number, its six arguments, and two more.
  const std::vector<std::string> words =
      WordsOf(ReadSmallFile(absl::StrCat(folder, "/syscall")));
  if (words.size() < 7) return;
  for (const WaitingCall& call : kWaitingCalls) {
    if (static_cast<uint64_t>(call.number) != NumberIn(words[0])) continue;
    const uint64_t limit = NumberIn(words[call.argument]);
    if (call.limit == WaitingCall::kPointer && limit != 0) return;
    if (call.limit == WaitingCall::kMillis && static_cast<int>(limit) >= 0) {
      return;
    }
    if ((call.blocked_on == kFile || call.blocked_on == kSocket ||
         call.blocked_on == kConnection) &&
        HasReceiveTimeout(pid, static_cast<int>(NumberIn(words[1])))) {
      return;
    }
    const bool input = call.blocked_on == kFile && NumberIn(words[1]) == 0;
    state.blocked_on = input ? kStandardInput : call.blocked_on;
    state.call = call.name;
  }
}

// Calls `visit` with each descriptor's number and what it leads to.
template <typename Visit>
bool AnyDescriptor(pid_t pid, Visit visit) {
  const std::string folder = absl::StrCat("/proc/", pid, "/fd/");
  for (const int fd : NumberedEntries(folder)) {
    std::array<char, 64> target = {};
    if (readlink(absl::StrCat(folder, fd).c_str(), target.data(),
                 target.size() - 1) > 0 &&
        visit(fd, absl::string_view(target.data()))) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool IsDescendant(pid_t pid, pid_t ancestor) {
  while (pid > 1 && pid != ancestor) pid = ParentOf(pid);
  return pid == ancestor;
}

std::vector<pid_t> DescendantsOf(pid_t ancestor) {
  static const bool kernel_lists_children =
      access("/proc/thread-self/children", R_OK) == 0;
  std::vector<std::pair<pid_t, pid_t>> parents;
  if (!kernel_lists_children) {
    for (const pid_t pid : NumberedEntries("/proc")) {
      parents.emplace_back(pid, ParentOf(pid));
    }
  }
  std::vector<pid_t> found = {ancestor};
  for (size_t i = 0; i < found.size(); ++i) {
    for (const auto& [pid, parent] : parents) {
      if (parent == found[i]) found.push_back(pid);
    }
    if (!kernel_lists_children) continue;
    const std::string tasks = absl::StrCat("/proc/", found[i], "/task/");
    for (const pid_t thread : NumberedEntries(tasks)) {
      for (const std::string& child :
           WordsOf(ReadSmallFile(absl::StrCat(tasks, thread, "/children")))) {
        found.push_back(static_cast<pid_t>(NumberIn(child)));
      }
    }
  }
  found.erase(found.begin());
  return found;
}

std::string ProgramOf(pid_t pid) {
  return std::string(absl::StripAsciiWhitespace(
      ReadSmallFile(absl::StrCat("/proc/", pid, "/comm"))));
}

std::string InvocationOf(pid_t pid) {
  constexpr size_t kFlags = 6;
  constexpr uint64_t kForkedButNotExeced = 0x40;
  const std::string folder = absl::StrCat("/proc/", pid);
  const std::vector<std::string> fields = StatFields(folder);
  if (fields.size() <= kFlags ||
      (NumberIn(fields[kFlags]) & kForkedButNotExeced) != 0) {
    return "";
  }
  std::error_code error;
  const std::string zero(1, '\0');
  return absl::StrCat(
      std::filesystem::read_symlink(folder + "/cwd", error).string(), zero,
      std::filesystem::read_symlink(folder + "/exe", error).string(), zero,
      ReadSmallFile(folder + "/cmdline"), zero,
      ReadSmallFile(folder + "/environ"));
}

int StatusOfZombie(pid_t pid) {
  constexpr size_t kExitCode = 49;
  const std::vector<std::string> fields =
      StatFields(absl::StrCat("/proc/", pid));
  return fields.size() > kExitCode && fields[0] == "Z"
             ? static_cast<int>(NumberIn(fields[kExitCode]))
             : 0;
}

std::vector<ThreadState> ThreadsOf(pid_t pid) {
  constexpr size_t kUserTime = 11;
  constexpr size_t kSystemTime = 12;
  std::vector<ThreadState> threads;
  const std::string tasks = absl::StrCat("/proc/", pid, "/task/");
  for (const pid_t thread : NumberedEntries(tasks)) {
    const std::string folder = absl::StrCat(tasks, thread);
    const std::vector<std::string> fields = StatFields(folder);
    if (fields.size() <= kSystemTime) continue;
    ThreadState& state = threads.emplace_back(ThreadState{
        .thread = thread,
        .ended = fields[0] == "Z",
        .sleeps = StatusField(folder, "voluntary_ctxt_switches", 10),
        .cpu_ticks =
            NumberIn(fields[kUserTime]) + NumberIn(fields[kSystemTime])});
    if (fields[0] == "S") ReadWait(pid, folder, state);
  }
  return threads;
}

bool CatchesSignals(pid_t pid) {
  uint64_t caught = StatusField(absl::StrCat("/proc/", pid), "SigCgt", 16);
  // We catch these in every process, and the C library the last two.
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP,
                           SIGURG, __SIGRTMIN, __SIGRTMIN + 1}) {
    caught &= ~(uint64_t{1} << (signal - 1));
  }
  return caught != 0;
}

bool MayHaveTimer(pid_t pid) {
  const std::string folder = absl::StrCat("/proc/", pid);
  if ((StatusField(folder, "SigCgt", 16) >> (SIGALRM - 1) & 1) != 0 ||
      !ReadSmallFile(absl::StrCat(folder, "/timers")).empty()) {
    return true;
  }
  return AnyDescriptor(pid, [&folder](int fd, absl::string_view target) {
    return absl::StrContains(target, "timerfd") &&
           !absl::StrContains(
               ReadSmallFile(absl::StrCat(folder, "/fdinfo/", fd)),
               "it_value: (0, 0)");
  });
}

static bool IsTcpSocket(pid_t pid, int fd) {
  std::array<char, 16> protocol = {};
  getxattr(absl::StrCat("/proc/", pid, "/fd/", fd).c_str(),
           "system.sockprotoname", protocol.data(), protocol.size() - 1);
  return absl::StrContains(protocol.data(), "TCP");
}

bool ListensOnTcp(pid_t pid) {
  constexpr size_t kState = 3;
  constexpr size_t kInode = 9;
  // To list these tables, the kernel walks a large one of its own.
  if (!AnyDescriptor(pid, [pid](int fd, absl::string_view /*target*/) {
        return IsTcpSocket(pid, fd);
      })) {
    return false;
  }
  const std::string table =
      ReadSmallFile(absl::StrCat("/proc/", pid, "/net/tcp")) +
      ReadSmallFile(absl::StrCat("/proc/", pid, "/net/tcp6"));
  std::vector<std::string> listeners;
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<std::string> words = WordsOf(line);
    if (words.size() > kInode && words[kState] == "0A") {
      listeners.push_back(absl::StrCat("socket:[", words[kInode], "]"));
    }
  }
  return AnyDescriptor(pid, [&listeners](int, absl::string_view target) {
    return std::count(listeners.begin(), listeners.end(), target) != 0;
  });
}

}  // namespace faultline::runner
