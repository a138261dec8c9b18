// The bytes of messages and puts, which follow from the operation's number.
#ifndef FAULTLINE_TESTS_WORKLOADS_PAYLOAD_H_
#define FAULTLINE_TESTS_WORKLOADS_PAYLOAD_H_

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"

namespace faultline::workloads {

inline constexpr size_t kLargestPayload = 200'000;
// A message starts with its number, in this many bytes.
inline constexpr size_t kIdBytes = 4;

// Noise that differs from one `id` to the next. It is never freed.
absl::string_view Noise(int id, size_t size);

std::string MessageBytes(int id, size_t size);

// What is kept of a message that has arrived.
struct Digest {
  static Digest Of(absl::string_view bytes);
  // Whether it is of message `id`, or of the start of it.
  bool IsOf(int id) const;
  // Negative if there are too few bytes to tell.
  int id() const;

  std::string head;
  // Whether the bytes behind the head are those that it calls for.
  bool intact = true;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_PAYLOAD_H_
