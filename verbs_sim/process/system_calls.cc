#include "verbs_sim/process/system_calls.h"

#include <sys/syscall.h>

#include <algorithm>

namespace faultline::sim {
namespace {

using enum CallFamily;

constexpr SystemCall kSystemCalls[] = {
    {SYS_futex, "futex", kFutex},
    {SYS_nanosleep, "sleep", kSleep},
    {SYS_clock_nanosleep, "sleep", kSleep},
    {SYS_sched_yield, "yield", kYield},
    {SYS_clock_gettime, "clock", kClock},
    {SYS_gettimeofday, "clock", kClock},
    {SYS_time, "clock", kClock},
    {SYS_times, "clock", kClock},
    {SYS_getrusage, "clock", kClock},
    {SYS_getcpu, "getcpu", kClock},
    {SYS_alarm, "timer", kTimer},
    {SYS_setitimer, "timer", kTimer},
    {SYS_getitimer, "timer", kTimer},
    {SYS_timer_create, "timer", kTimer},
    {SYS_timer_settime, "timer", kTimer},
    {SYS_timer_gettime, "timer", kTimer},
    {SYS_timer_getoverrun, "timer", kTimer},
    {SYS_timer_delete, "timer", kTimer},
    {SYS_timerfd_settime, "timer", kTimer},
    {SYS_timerfd_gettime, "timer", kTimer},
    {SYS_poll, "poll", kPoll},
    {SYS_ppoll, "poll", kPoll},
    {SYS_select, "select", kPoll},
    {SYS_pselect6, "select", kPoll},
    {SYS_epoll_wait, "epoll_wait", kPoll},
    {SYS_epoll_pwait, "epoll_wait", kPoll},
    {SYS_epoll_pwait2, "epoll_wait", kPoll},
    {SYS_read, "read", kRead},
    {SYS_readv, "read", kRead},
    {SYS_recvfrom, "recv", kRead},
    {SYS_recvmsg, "recv", kRead},
    {SYS_recvmmsg, "recv", kRead},
    {SYS_write, "write", kWrite},
    {SYS_writev, "write", kWrite},
    {SYS_sendto, "send", kWrite},
    {SYS_sendmsg, "send", kWrite},
    {SYS_accept, "accept", kAccept},
    {SYS_accept4, "accept", kAccept},
    {SYS_bind, "bind", kSocket},
    {SYS_listen, "listen", kSocket},
    {SYS_connect, "connect", kSocket},
    {SYS_shutdown, "shutdown", kSocket},
    {SYS_close, "close", kSocket},
    {SYS_getrandom, "getrandom", kRandom},
    {SYS_clone, "clone", kBirth},
    {SYS_clone3, "clone", kBirth},
    {SYS_fork, "clone", kBirth},
    {SYS_vfork, "clone", kBirth},
    {SYS_execve, "exec", kExec},
    {SYS_execveat, "exec", kExec},
    {SYS_exit, "exit", kExit},
    {SYS_exit_group, "exit", kExit},
    {SYS_kill, "kill", kSignal},
    {SYS_tkill, "kill", kSignal},
    {SYS_tgkill, "kill", kSignal},
    {SYS_rt_sigqueueinfo, "kill", kSignal},
    {SYS_rt_tgsigqueueinfo, "kill", kSignal},
    {SYS_pidfd_send_signal, "kill", kSignal},
    {SYS_ptrace, "ptrace", kSignal},
    {SYS_pause, "pause", kSignalWait},
    {SYS_rt_sigsuspend, "sigsuspend", kSignalWait},
    {SYS_rt_sigtimedwait, "sigwait", kSignalWait},
    {SYS_wait4, "wait", kChildWait},
    {SYS_waitid, "wait", kChildWait},
    {SYS_prctl, "prctl", kPrctl},
    {SYS_access, "stat", kLook},
    {SYS_faccessat, "stat", kLook},
    {SYS_faccessat2, "stat", kLook},
    {SYS_stat, "stat", kLook},
    {SYS_lstat, "stat", kLook},
    {SYS_newfstatat, "stat", kLook},
    {SYS_statx, "stat", kLook},
    {SYS_set_robust_list, "start", kArrival},
    {SYS_open, "open", kKernelWait},
    {SYS_openat, "open", kKernelWait},
    {SYS_flock, "flock", kKernelWait},
    {SYS_fcntl, "fcntl", kKernelWait},
    {SYS_semop, "semop", kKernelWait},
    {SYS_semtimedop, "semop", kKernelWait},
    {SYS_msgsnd, "msgsnd", kKernelWait},
    {SYS_msgrcv, "msgrcv", kKernelWait},
    {SYS_mq_timedsend, "mq_send", kKernelWait},
    {SYS_mq_timedreceive, "mq_receive", kKernelWait},
    {SYS_preadv2, "read", kKernelWait},
    {SYS_pwritev2, "write", kKernelWait},
    {SYS_sendfile, "sendfile", kKernelWait},
    {SYS_sendmmsg, "send", kKernelWait},
    {SYS_splice, "splice", kKernelWait},
    {SYS_tee, "tee", kKernelWait},
    {SYS_vmsplice, "vmsplice", kKernelWait},
    {SYS_rseq, "rseq", kRefused},
    {SYS_futex_waitv, "futex_waitv", kRefused},
    {SYS_io_setup, "io_setup", kRefused},
    {SYS_io_uring_setup, "io_uring_setup", kRefused},
    {SYS_perf_event_open, "perf_event_open", kRefused},
    {SYS_userfaultfd, "userfaultfd", kRefused},
};

}  // namespace

absl::Span<const SystemCall> AllSystemCalls() { return kSystemCalls; }

const SystemCall* FindSystemCall(int64_t number) {
  const auto* found =
      std::ranges::find(kSystemCalls, number, &SystemCall::number);
  return found == std::end(kSystemCalls) ? nullptr : found;
}

}  // namespace faultline::sim
