// What valgrind's memcheck must be told. Outside valgrind, each of these is a
// few instructions that do nothing. Any thread may call.
#ifndef FAULTLINE_VERBS_SIM_CHECKS_VALGRIND_REQUESTS_H_
#define FAULTLINE_VERBS_SIM_CHECKS_VALGRIND_REQUESTS_H_

#include <cstddef>

namespace faultline::sim::valgrind {

bool IsRunning();

// The bytes count as initialised. Those that are freed or out of bounds stay
// so.
void MarkDefined(const void* begin, size_t size);

// A stack that holds nothing yet. Returns the id for ForgetStack, after which
// any access to it is an error.
unsigned AddStack(char* bottom, size_t size);
void ForgetStack(unsigned id, char* bottom, size_t size);

// While one lives, nothing that this thread does is reported.
class ScopedSilence {
 public:
  ScopedSilence();
  ScopedSilence(const ScopedSilence&) = delete;
  ScopedSilence& operator=(const ScopedSilence&) = delete;
  ~ScopedSilence();
};

}  // namespace faultline::sim::valgrind

#endif  // FAULTLINE_VERBS_SIM_CHECKS_VALGRIND_REQUESTS_H_
