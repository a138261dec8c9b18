// Reads the calling thread's stack. Nothing here allocates or needs more than
// the C library and libgcc, so a signal handler may call it.
//
// A stack travels as its *addresses*: text with a line "OFFSET MODULE" for each
// frame, innermost first. That means the same in any process, and in any run of
// the same files.
#ifndef FAULTLINE_STACKS_UNWIND_H_
#define FAULTLINE_STACKS_UNWIND_H_

#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace faultline::stacks {

inline constexpr size_t kMaxFrames = 64;

// Each lies inside the instruction that its frame is executing.
struct ProgramCounters {
  size_t count = 0;
  std::array<uintptr_t, kMaxFrames> at = {};
};

// Ends with a zero. Outer frames that do not fit are left out.
using AddressText = std::array<char, 8192>;

[[gnu::noinline]] inline void Unwind(ProgramCounters& counters) {
  counters.count = 0;
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* argument) {
        auto& found = *static_cast<ProgramCounters*>(argument);
        int interrupted = 0;
        const uintptr_t next = _Unwind_GetIPInfo(frame, &interrupted);
        if (next == 0 || found.count == kMaxFrames) return _URC_END_OF_STACK;
        // The frame before that is only the way back from a signal's handler.
        if (interrupted != 0 && found.count != 0) --found.count;
        found.at[found.count++] = interrupted != 0 ? next : next - 1;
        return _URC_NO_REASON;
      },
      &counters);
}

// Writes the addresses of the frames from `first` on, and returns their length.
inline size_t WriteAddresses(const ProgramCounters& counters, size_t first,
                             AddressText& text) {
  struct Place {
    uintptr_t offset;
    const char* module;
  };
  const auto find = [](dl_phdr_info* module, size_t, void* argument) {
    auto& place = *static_cast<Place*>(argument);
    const uintptr_t offset = place.offset - module->dlpi_addr;
    for (int i = 0; i < module->dlpi_phnum; ++i) {
      const ElfW(Phdr)& part = module->dlpi_phdr[i];
      if (part.p_type == PT_LOAD && offset - part.p_vaddr < part.p_memsz) {
        place = {offset, module->dlpi_name};
        return 1;
      }
    }
    return 0;
  };
  // Less than PATH_MAX, since the stack of a signal's handler may be small.
  std::array<char, 1024> program = {};
  std::array<char, 1024> folder = {};
  if (readlink("/proc/self/exe", program.data(), program.size() - 1) < 0) {
    program[0] = '?';
  }
  size_t length = 0;
  for (size_t i = first; i < counters.count; ++i) {
    Place place = {counters.at[i], nullptr};
    if (dl_iterate_phdr(find, &place) == 0) continue;
    if (*place.module == '\0') place.module = program.data();
    const bool relative = *place.module != '/' &&
                          std::strchr(place.module, '/') != nullptr &&
                          getcwd(folder.data(), folder.size()) != nullptr;
    const auto line = static_cast<size_t>(std::snprintf(
        &text[length], text.size() - length, "%zx %s%s%s\n", place.offset,
        relative ? folder.data() : "", relative ? "/" : "", place.module));
    if (line >= text.size() - length) break;
    length += line;
  }
  text[length] = '\0';
  return length;
}

}  // namespace faultline::stacks

#endif  // FAULTLINE_STACKS_UNWIND_H_
