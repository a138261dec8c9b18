#include "verbs_sim/process/vdso.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"

namespace faultline::sim {
namespace {

uint64_t AuxiliaryValue(const RealThread& thread, uint64_t type) {
  const std::string vector = thread.ReadProcFile("auxv");
  Elf64_auxv_t entry = {};
  for (size_t at = 0; at + sizeof(entry) <= vector.size();
       at += sizeof(entry)) {
    std::memcpy(&entry, &vector[at], sizeof(entry));
    if (entry.a_type == type) return entry.a_un.a_val;
  }
  return 0;
}

// mov $number, %eax; syscall; ret. With a negative number, it returns that.
std::array<uint8_t, 8> StubFor(int32_t number) {
  std::array<uint8_t, 8> code = {0xb8, 0, 0, 0, 0, 0x0f, 0x05, 0xc3};
  if (number < 0) code = {0x48, 0xc7, 0xc0, 0, 0, 0, 0, 0xc3};
  std::memcpy(&code[number < 0 ? 3 : 1], &number, sizeof(number));
  return code;
}

}  // namespace

std::string ImageOf(const RealThread& thread) {
  std::string bytes(16, '\0');
  thread.Read(AuxiliaryValue(thread, AT_RANDOM), bytes.data(), bytes.size());
  return bytes;
}

absl::Status RedirectVdso(const RealThread& thread) {
  // Every process has the same one, so ours says where the functions are.
  static void* const ours = dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const uint64_t theirs = AuxiliaryValue(thread, AT_SYSINFO_EHDR);
  if (ours == nullptr || theirs == 0) return absl::OkStatus();
  const remote::Fd memory(open(
      absl::StrCat("/proc/", thread.tid, "/mem").c_str(), O_RDWR | O_CLOEXEC));
  for (const auto& [name, number] :
       {std::pair("__vdso_clock_gettime", SYS_clock_gettime),
        std::pair("__vdso_gettimeofday", SYS_gettimeofday),
        std::pair("__vdso_time", int{SYS_time}),
        std::pair("__vdso_getcpu", SYS_getcpu),
        std::pair("__vdso_getrandom", -ENOSYS)}) {
    const auto function = reinterpret_cast<uint64_t>(dlsym(ours, name));
    const auto stub = StubFor(number);
    const uint64_t address = function - getauxval(AT_SYSINFO_EHDR) + theirs;
    if (function != 0 && pwrite(memory.get(), stub.data(), stub.size(),
                                static_cast<off_t>(address)) < 0) {
      return remote::SystemError("replace the clock in a process's vDSO");
    }
  }
  return absl::OkStatus();
}

}  // namespace faultline::sim
