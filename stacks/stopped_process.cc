#include "stacks/stopped_process.h"

#include <elfutils/libdwfl.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "stacks/unwind.h"

namespace faultline::stacks {
namespace {

// A thread in an uninterruptible sleep is given up after a second.
constexpr int kLooksForAStop = 20'000;
constexpr useconds_t kMicrosBetweenLooks = 50;

// Unwinding needs only .eh_frame.
template <typename... Arguments>
int NoDebugFile(Arguments... /*arguments*/) {
  return -1;
}

const Dwfl_Callbacks kLiveCallbacks = {.find_elf = dwfl_linux_proc_find_elf,
                                       .find_debuginfo = NoDebugFile};

// A deterministic run writes "mov $N, %eax; syscall; ret" over the vDSO's
// functions, whose unwinding tables are then right only at their first
// instruction. While this lives, a thread that is in such a stub is put there.
class AtStartOfStub {
 public:
  explicit AtStartOfStub(pid_t thread) : thread_(thread) {
#ifdef __x86_64__
    constexpr uint64_t kStub = 0xc3'050f'0000'0000'b8;
    constexpr uint64_t kNumber = 0x00'0000'ffff'ffff'00;
    if (ptrace(PTRACE_GETREGS, thread, 0L, &registers_) != 0) return;
    for (const int offset : {5, 7}) {
      user_regs_struct moved = registers_;
      moved.rip -= offset;
      if ((ptrace(PTRACE_PEEKTEXT, thread, moved.rip, 0L) & ~kNumber) ==
          kStub) {
        moved_ = ptrace(PTRACE_SETREGS, thread, 0L, &moved) == 0;
      }
    }
#endif
  }
  ~AtStartOfStub() {
#ifdef __x86_64__
    if (moved_) ptrace(PTRACE_SETREGS, thread_, 0L, &registers_);
#endif
  }

 private:
  [[maybe_unused]] const pid_t thread_;
  [[maybe_unused]] user_regs_struct registers_ = {};
  [[maybe_unused]] bool moved_ = false;
};

}  // namespace

StoppedProcess::StoppedProcess(pid_t pid)
    : session_(dwfl_begin(&kLiveCallbacks), dwfl_end) {
  const bool found =
      dwfl_linux_proc_report(session_.get(), pid) == 0 &&
      dwfl_report_end(session_.get(), nullptr, nullptr) == 0 &&
      dwfl_linux_proc_attach(session_.get(), pid,
                             /*assume_ptrace_stopped=*/true) == 0;
  if (!found) session_.reset();
}

std::string StoppedProcess::StackOf(pid_t thread,
                                    absl::FunctionRef<void()> release) {
  if (session_ == nullptr || ptrace(PTRACE_SEIZE, thread, 0L, 0L) != 0) {
    return "";
  }
  ptrace(PTRACE_INTERRUPT, thread, 0L, 0L);
  release();
  int status = 0;
  for (int looks = 0; waitpid(thread, &status, __WALL | WNOHANG) == 0 &&
                      looks < kLooksForAStop;
       ++looks) {
    usleep(kMicrosBetweenLooks);
  }
  if (!WIFSTOPPED(status)) return "";
  std::string addresses = Unwind(thread);
  // It may have stopped for a signal first, which it must still get.
  const long signal = status >> 16 == 0 ? WSTOPSIG(status) : 0;
  ptrace(PTRACE_DETACH, thread, 0L, signal);
  return addresses;
}

std::string StoppedProcess::Unwind(pid_t thread) {
  const AtStartOfStub unwindable(thread);
  std::vector<Dwarf_Addr> counters;
  dwfl_getthread_frames(
      session_.get(), thread,
      [](Dwfl_Frame* frame, void* argument) -> int {
        auto& found = *static_cast<std::vector<Dwarf_Addr>*>(argument);
        Dwarf_Addr next = 0;
        bool interrupted = false;
        if (!dwfl_frame_pc(frame, &next, &interrupted)) return DWARF_CB_ABORT;
        found.push_back(interrupted ? next : next - 1);
        return found.size() < kMaxFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
      },
      &counters);
  std::string addresses;
  for (const Dwarf_Addr counter : counters) {
    Dwfl_Module* const module = dwfl_addrmodule(session_.get(), counter);
    GElf_Addr bias = 0;
    if (module == nullptr || dwfl_module_getelf(module, &bias) == nullptr) {
      continue;
    }
    absl::StrAppend(&addresses, absl::Hex(counter - bias), " ",
                    dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr,
                                     nullptr, nullptr, nullptr),
                    "\n");
  }
  return addresses;
}

}  // namespace faultline::stacks
