#include "verbs_sim/remote/mappings.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <string>
#include <tuple>

#include "gtest/gtest.h"
#include "verbs_sim/remote/system.h"

namespace faultline::sim::remote {
namespace {

TEST(Mappings, TheKernelsAnswerAndTheFilesAreBothRight) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  // Writable, read-only, writable, closed, writable, a hole, writable.
  auto* const pages =
      static_cast<char*>(mmap(nullptr, 7 * page, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + page, page, PROT_READ), 0);
  ASSERT_EQ(mprotect(pages + 3 * page, page, PROT_NONE), 0);
  const std::string path = "/proc/self/maps";
  ASSERT_EQ(munmap(pages + 5 * page, page), 0);
  const std::string maps = ReadSmallFile(path);
  const auto start = reinterpret_cast<uintptr_t>(pages);
  for (const auto& [first, last, writable, wanted] :
       {std::tuple(0, 0, true, true), std::tuple(0, 2, false, true),
        std::tuple(0, 2, true, false), std::tuple(2, 4, false, false),
        std::tuple(4, 6, false, false), std::tuple(6, 6, true, true)}) {
    const uint64_t begin = start + first * page;
    const uint64_t end = start + (last + 1) * page;
    EXPECT_EQ(IsAllMapped(path, begin, end, writable), wanted) << first << last;
    EXPECT_EQ(IsAllMappedIn(maps, begin, end, writable), wanted)
        << first << last;
  }
}

}  // namespace
}  // namespace faultline::sim::remote
