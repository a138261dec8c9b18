#include "verbs_sim/remote/mappings.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "verbs_sim/remote/system.h"

namespace faultline::sim::remote {
namespace {

// The start of PROCMAP_QUERY's argument, which older headers lack. The kernel
// takes the rest as zeros.
struct MappingQuery {
  static constexpr uint64_t kReadable = 1;
  static constexpr uint64_t kWritable = 2;

  uint64_t size = sizeof(MappingQuery);
  uint64_t wanted_flags = 0;
  uint64_t address = 0;
  uint64_t begin = 0;
  uint64_t end = 0;
};
constexpr unsigned long kQueryMapping =
    _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104);

}  // namespace

bool IsAllMapped(const std::string& path, uint64_t begin, uint64_t end,
                 bool writable) {
  const Fd maps(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  while (begin < end) {
    MappingQuery query = {
        .wanted_flags =
            MappingQuery::kReadable | (writable ? MappingQuery::kWritable : 0),
        .address = begin};
    if (ioctl(maps.get(), kQueryMapping, &query) != 0) {
      return errno != ENOENT &&
             IsAllMappedIn(ReadSmallFile(path), begin, end, writable);
    }
    begin = query.end;
  }
  return true;
}

bool IsAllMappedIn(absl::string_view maps, uint64_t begin, uint64_t end,
                   bool writable) {
  // Each line starts "7f00-7f80 rw-p ", in the order of addresses.
  for (const absl::string_view line :
       absl::StrSplit(maps, '\n', absl::SkipEmpty())) {
    char* rest = nullptr;
    const uint64_t first = std::strtoull(line.data(), &rest, 16);
    const uint64_t last = std::strtoull(rest + 1, &rest, 16);
    if (last <= begin) continue;
    if (first > begin || rest[1] != 'r' || (writable && rest[2] != 'w')) {
      return false;
    }
    if (last >= end) return true;
    begin = last;
  }
  return maps.empty();
}

}  // namespace faultline::sim::remote
