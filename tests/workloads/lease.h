// An operation's buffer. Nothing else ever uses it, nor the guard behind it, so
// a write at the wrong time or place stays to be seen.
#ifndef FAULTLINE_TESTS_WORKLOADS_LEASE_H_
#define FAULTLINE_TESTS_WORKLOADS_LEASE_H_

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>

#include "absl/strings/string_view.h"
#include "tests/workloads/workload.h"

namespace faultline::workloads {

struct Lease {
  static constexpr size_t kGuardBytes = 8;
  static constexpr char kUnwritten = '\xee';
  static constexpr char kPoison = '\xdd';

  // `bytes` are no more than fit.
  void Fill(absl::string_view bytes) const {
    std::memset(contents, kUnwritten, size + kGuardBytes);
    std::copy(bytes.begin(), bytes.end(), contents);
  }

  // Uses it for something else, as its owner may after the release.
  void Poison() {
    std::memset(contents, kPoison, size);
    poisoned = true;
  }

  // What has been written that must not be; empty if nothing.
  std::string Trespass() const {
    const auto is_all = [](const char* bytes, size_t count, char value) {
      return bytes[0] == value && std::memcmp(bytes, bytes + 1, count - 1) == 0;
    };
    if (contents != nullptr &&
        !is_all(contents + size, kGuardBytes, kUnwritten)) {
      return "bytes behind its buffer were written; ";
    }
    return poisoned && !is_all(contents, size, kPoison)
               ? "its buffer was written after its release; "
               : "";
  }

  // What the NIC is given, and where the CPU finds the same bytes.
  char* address = nullptr;
  char* contents = nullptr;
  size_t size = 0;
  // kNone for plain memory.
  int region = kNone;
  bool on_device = false;
  // Never, if it is empty.
  bool poisoned = false;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_LEASE_H_
