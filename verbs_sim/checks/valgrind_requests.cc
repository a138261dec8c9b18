#include "verbs_sim/checks/valgrind_requests.h"

#include <memcheck.h>
#include <valgrind.h>

#include <cstddef>

namespace faultline::sim::valgrind {

bool IsRunning() { return RUNNING_ON_VALGRIND != 0; }

void MarkDefined(const void* begin, size_t size) {
  VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(begin, size);
}

unsigned AddStack(char* bottom, size_t size) {
  VALGRIND_MAKE_MEM_UNDEFINED(bottom, size);
  return VALGRIND_STACK_REGISTER(bottom, bottom + size - 1);
}

void ForgetStack(unsigned id, char* bottom, size_t size) {
  VALGRIND_STACK_DEREGISTER(id);
  VALGRIND_MAKE_MEM_NOACCESS(bottom, size);
}

ScopedSilence::ScopedSilence() { VALGRIND_DISABLE_ERROR_REPORTING; }
ScopedSilence::~ScopedSilence() { VALGRIND_ENABLE_ERROR_REPORTING; }

}  // namespace faultline::sim::valgrind
