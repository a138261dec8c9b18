// Numbers the distinct stacks of one run, so that each is stored once.
#ifndef FAULTLINE_STACKS_STACK_TABLE_H_
#define FAULTLINE_STACKS_STACK_TABLE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace faultline::stacks {

// One thread at a time uses it. Number 0 is the empty stack.
class StackTable {
 public:
  StackTable() { Add(""); }

  // The stack of the calling thread. Preserves errno.
  uint32_t Capture();
  // One that was captured elsewhere; see unwind.h.
  uint32_t Add(std::string_view addresses);

  const std::string& addresses(uint32_t number) const { return all_[number]; }
  const std::deque<std::string>& all() const { return all_; }

 private:
  std::deque<std::string> all_;
  std::map<std::string_view, uint32_t> by_addresses_;
  std::map<std::vector<uintptr_t>, uint32_t> by_counters_;
};

// Equal for the same stack in any run, wherever its modules are installed.
uint64_t HashOfStack(std::string_view addresses);

// A thread that waits in a loop is seen at several places in it. The first of
// those in this order stands for the loop.
bool IsEarlierInLoop(std::string_view addresses, std::string_view other);

struct Address {
  uint64_t offset = 0;
  std::string_view module;
};

std::vector<Address> ParseAddresses(std::string_view addresses);

inline std::string_view BaseName(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

}  // namespace faultline::stacks

#endif  // FAULTLINE_STACKS_STACK_TABLE_H_
