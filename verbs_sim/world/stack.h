// The stack of a fiber.
#ifndef FAULTLINE_VERBS_SIM_WORLD_STACK_H_
#define FAULTLINE_VERBS_SIM_WORLD_STACK_H_

#include <cstddef>

namespace faultline::sim {

// Has a guard page below it. Stacks are pooled for the whole process, so a new
// one usually costs no system call and no page fault.
class Stack {
 public:
  // Ends the process with a message if the kernel has no room.
  explicit Stack(size_t bytes);
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;
  ~Stack();

  char* bottom() const { return bottom_; }
  char* top() const { return bottom_ + size_; }
  size_t size() const { return size_; }

 private:
  size_t size_;
  char* bottom_;
  unsigned valgrind_id_ = 0;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_STACK_H_
