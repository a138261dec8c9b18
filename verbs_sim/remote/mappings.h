// What another process has mapped.
#ifndef FAULTLINE_VERBS_SIM_REMOTE_MAPPINGS_H_
#define FAULTLINE_VERBS_SIM_REMOTE_MAPPINGS_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace faultline::sim::remote {

// Whether every address from `begin` to `end` may be read, and written too if
// `writable`. `path` is a process's "maps" in /proc; if that is closed to us,
// the answer is yes. Before Linux 6.11 this has to read the whole file.
bool IsAllMapped(const std::string& path, uint64_t begin, uint64_t end,
                 bool writable);

// The same, from that file's text.
bool IsAllMappedIn(absl::string_view maps, uint64_t begin, uint64_t end,
                   bool writable);

}  // namespace faultline::sim::remote

#endif  // FAULTLINE_VERBS_SIM_REMOTE_MAPPINGS_H_
