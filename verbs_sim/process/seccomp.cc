#include "verbs_sim/process/seccomp.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <vector>

#include "verbs_sim/process/system_calls.h"
#include "verbs_sim/remote/hypercall.h"

namespace faultline::sim {

absl::StatusOr<remote::Fd> InstallSeccompFilter() {
#ifndef __x86_64__
  return absl::UnimplementedError("a deterministic run needs x86-64");
#endif
  constexpr uint16_t kLoad = BPF_LD | BPF_W | BPF_ABS;
  constexpr uint16_t kIfEqual = BPF_JMP | BPF_JEQ;
  std::vector<sock_filter> filter = {
      // A 32-bit program numbers its calls otherwise.
      BPF_STMT(kLoad, offsetof(seccomp_data, arch)),
      BPF_JUMP(kIfEqual, AUDIT_ARCH_X86_64, 1, 0),
      BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(kLoad, offsetof(seccomp_data, nr)),
      BPF_JUMP(kIfEqual, SYS_sendmsg, 0, 4),
      BPF_STMT(kLoad, offsetof(seccomp_data, args[5])),
      BPF_JUMP(kIfEqual, remote::kHypercallMagic, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF)};
  for (const SystemCall& call : AllSystemCalls()) {
    if (call.family == CallFamily::kKernelWait) continue;
    filter.push_back(
        BPF_JUMP(kIfEqual, static_cast<uint32_t>(call.number), 0, 1));
    filter.push_back(BPF_STMT(BPF_RET, call.trapped()
                                           ? SECCOMP_RET_USER_NOTIF
                                           : SECCOMP_RET_ERRNO | ENOSYS));
  }
  filter.push_back(BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW));
  const sock_fprog program = {static_cast<uint16_t>(filter.size()),
                              filter.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  // Once a call has been received, only a fatal signal may end its wait. Older
  // headers lack this, SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV.
  constexpr unsigned long kWaitKillably = 1 << 5;
  remote::Fd listener(static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
              SECCOMP_FILTER_FLAG_NEW_LISTENER | kWaitKillably, &program)));
  if (listener.valid()) return listener;
  return remote::SystemError(
      "have system calls reported by seccomp, which needs Linux 5.19");
}

SeccompListener::SeccompListener(remote::Fd listener)
    : listener_(std::move(listener)) {
  // SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP, of Linux 6.6, only makes it faster.
  ioctl(fd(), SECCOMP_IOW(4, uint64_t), 1);
}

std::optional<TrappedCall> SeccompListener::Receive() {
  seccomp_notif notification = {};
  if (ioctl(fd(), SECCOMP_IOCTL_NOTIF_RECV, &notification) != 0) {
    return std::nullopt;
  }
  TrappedCall call = {.id = notification.id,
                      .thread = static_cast<pid_t>(notification.pid),
                      .number = notification.data.nr};
  std::ranges::copy(notification.data.args, call.arguments.begin());
  return call;
}

bool SeccompListener::Reply(const TrappedCall& call, Answer answer) {
  seccomp_notif_resp reply = {.id = call.id};
  if (!answer) {
    reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
  } else if (*answer < 0) {
    reply.error = static_cast<int32_t>(*answer);
  } else {
    reply.val = *answer;
  }
  return TEMP_FAILURE_RETRY(ioctl(fd(), SECCOMP_IOCTL_NOTIF_SEND, &reply)) == 0;
}

bool SeccompListener::IsParked(const TrappedCall& call) const {
  return TEMP_FAILURE_RETRY(
             ioctl(fd(), SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id)) == 0;
}

}  // namespace faultline::sim
