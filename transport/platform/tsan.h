// Shows ThreadSanitizer the order that it cannot see.
//
// In a library built without it, it sees locks, allocation and the C library's
// copies, but no atomic. Each of these does nothing in a program that lacks it.
#ifndef FAULTLINE_TRANSPORT_PLATFORM_TSAN_H_
#define FAULTLINE_TRANSPORT_PLATFORM_TSAN_H_

// NOLINTBEGIN
extern "C" {
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreSyncBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreSyncEnd(const char* file, int line);
}
// NOLINTEND

namespace faultline::internal {

// Call before a store that publishes, and after a load that saw it.
inline void TsanRelease(void* atomic) {
  if (__tsan_release != nullptr) __tsan_release(atomic);
}
inline void TsanAcquire(void* atomic) {
  if (__tsan_acquire != nullptr) __tsan_acquire(atomic);
}

// While one lives, this thread's locks order nothing and its accesses are not
// checked. For a lock of the process, which would hide the program's races.
class HiddenFromTsan {
 public:
  HiddenFromTsan() {
    if (AnnotateIgnoreSyncBegin == nullptr) return;
    AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  }
  HiddenFromTsan(const HiddenFromTsan&) = delete;
  HiddenFromTsan& operator=(const HiddenFromTsan&) = delete;
  ~HiddenFromTsan() {
    if (AnnotateIgnoreSyncBegin == nullptr) return;
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
  }
};

// Returns `make()`, for a function's static that lives on the heap. The guard
// of a static is an atomic, so making it would seem to race with each use.
template <typename Make>
auto* MakeStatic(Make make) {
  if (AnnotateIgnoreWritesBegin == nullptr) return make();
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  auto* const made = make();
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  return made;
}
template <typename T>
T* NewStatic() {
  return MakeStatic([] { return new T; });
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_PLATFORM_TSAN_H_
