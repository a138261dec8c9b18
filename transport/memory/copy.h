// Copies a payload. For a few bytes, calling memcpy costs more than the copy.
#ifndef FAULTLINE_TRANSPORT_MEMORY_COPY_H_
#define FAULTLINE_TRANSPORT_MEMORY_COPY_H_

#include <cstddef>
#include <cstring>

namespace faultline::internal {

// Copies from kWidth to twice as many bytes, as two moves that may overlap.
template <size_t kWidth>
[[gnu::always_inline]] inline void CopyEnds(char* to, const char* from,
                                            size_t size) {
  std::memcpy(to, from, kWidth);
  std::memcpy(to + size - kWidth, from + size - kWidth, kWidth);
}

// As memcpy, with no call, so that the caller need save no registers. Slower
// than memcpy beyond a few cache lines. With size 0 the pointers may be null.
[[gnu::always_inline]] inline void CopyShort(char* to, const char* from,
                                             size_t size) {
  constexpr size_t kStep = 16;
  if (size >= 8 && size <= kStep) [[likely]] {
    CopyEnds<8>(to, from, size);
  } else if (size > kStep) {
    for (; size > 2 * kStep; size -= kStep, to += kStep, from += kStep) {
      std::memcpy(to, from, kStep);
    }
    CopyEnds<kStep>(to, from, size);
  } else if (size >= 4) {
    CopyEnds<4>(to, from, size);
  } else if (size >= 2) {
    CopyEnds<2>(to, from, size);
  } else if (size == 1) {
    *to = *from;
  }
}

// The same for any size.
[[gnu::always_inline]] inline void Copy(char* to, const char* from,
                                        size_t size) {
  if (size >= 8 && size <= 16) return CopyEnds<8>(to, from, size);
  if (size <= 32) return CopyShort(to, from, size);
  std::memcpy(to, from, size);
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MEMORY_COPY_H_
