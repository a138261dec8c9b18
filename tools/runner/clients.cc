#include "tools/runner/clients.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"
#include "verbs_sim/cm/protocol.h"

namespace faultline::runner {
namespace {

// Those that a process brings on itself.
bool IsFault(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL ||
         signal == SIGFPE || signal == SIGABRT || signal == SIGTRAP ||
         signal == SIGSYS;
}

std::string DiedFrom(int signal) {
  const char* name = sigabbrev_np(signal);
  return name == nullptr ? absl::StrCat("died from signal ", signal)
                         : absl::StrCat("died from SIG", name);
}

}  // namespace

void CallHistory::Add(sim::remote::Service service, uint8_t code, int error) {
  Entry& last = entries_[(added_ - 1) % entries_.size()];
  if (added_ > 0 && last.service == service && last.code == code &&
      last.error == error) {
    ++last.times;
  } else {
    entries_[added_++ % entries_.size()] = {service, code, error, 1};
  }
}

std::string CallHistory::ToString() const {
  std::string text;
  for (size_t i = added_ - std::min(added_, entries_.size()); i < added_; ++i) {
    const Entry& entry = entries_[i % entries_.size()];
    if (!text.empty()) text += ", ";
    if (entry.service == sim::remote::Service::kVerbs) {
      absl::StrAppend(&text, "ibv_", kVerbNames.Find(entry.code));
    } else {
      text += NameOf(static_cast<sim::CmOp>(entry.code));
    }
    if (entry.error != 0) {
      absl::StrAppend(&text, " (", kErrnoNames.Name(entry.error), ")");
    }
    if (entry.times > 1) absl::StrAppend(&text, " x", entry.times);
  }
  return text.empty() ? "none" : text;
}

std::string ClientProcess::Describe() const {
  return absl::StrCat(name.program, " (process ", name.process, " of ",
                      name.host, ")");
}

sim::Finding CrashOf(const ClientProcess& client, int signal) {
  return {.kind = sim::FindingKind::kCrash,
          .host = client.name.host,
          .message =
              absl::StrCat(client.Describe(), " ",
                           signal != 0 ? DiedFrom(signal)
                                       : "was stopped by a sanitizer's report"),
          .details = "  its last calls: " + client.calls.ToString(),
          .check = signal != 0 ? "signal" : "sanitizer",
          .code = signal,
          .location = client.name.program};
}

std::optional<sim::Finding> CrashDetector::Classify(
    pid_t pid, int signal, const ClientProcess* client, const std::string& who,
    const std::string& program) {
  if (!IsFault(signal) && (client == nullptr || sent_.contains(signal))) {
    return std::nullopt;
  }
  if (pid == 0 ? reported_.contains(signal) : !expected_.insert(pid).second) {
    return std::nullopt;
  }
  reported_.insert(signal);
  if (client != nullptr) return CrashOf(*client, signal);
  return sim::Finding{.kind = sim::FindingKind::kCrash,
                      .message = absl::StrCat(who, " ", DiedFrom(signal)),
                      .check = "signal",
                      .code = signal,
                      .location = program};
}

std::optional<int> WaitStatusOf(const sim::remote::Fd& pidfd) {
  // The first form of struct pidfd_info, which Debian 12's headers lack.
  struct Info {
    uint64_t mask;
    uint64_t cgroup;
    std::array<uint32_t, 11> ids;
    int32_t exit_code;
  };
  constexpr uint64_t kExitInfo = 1 << 3;
  Info info = {.mask = kExitInfo};
  if (ioctl(pidfd.get(), _IOWR(0xff, 11, Info), &info) != 0 ||
      (info.mask & kExitInfo) == 0) {
    return std::nullopt;
  }
  return info.exit_code;
}

}  // namespace faultline::runner
