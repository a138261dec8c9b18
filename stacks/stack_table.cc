#include "stacks/stack_table.h"

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "stacks/unwind.h"

namespace faultline::stacks {

uint32_t StackTable::Capture() {
  const int saved_errno = errno;
  ProgramCounters counters;
  Unwind(counters);
  const auto [entry, is_new] = by_counters_.try_emplace(
      {counters.at.data(), counters.at.data() + counters.count});
  if (is_new) {
    AddressText text;
    entry->second = Add({text.data(), WriteAddresses(counters, 1, text)});
  }
  errno = saved_errno;
  return entry->second;
}

uint32_t StackTable::Add(std::string_view addresses) {
  const auto known = by_addresses_.find(addresses);
  if (known != by_addresses_.end()) return known->second;
  const auto number = static_cast<uint32_t>(all_.size());
  return by_addresses_[all_.emplace_back(addresses)] = number;
}

std::vector<Address> ParseAddresses(std::string_view addresses) {
  std::vector<Address> parsed;
  while (!addresses.empty()) {
    const std::string_view line = addresses.substr(0, addresses.find('\n'));
    addresses.remove_prefix(std::min(addresses.size(), line.size() + 1));
    Address address = {.module = line.substr(line.find(' ') + 1)};
    if (std::from_chars(line.begin(), line.end(), address.offset, 16).ec ==
        std::errc()) {
      parsed.push_back(address);
    }
  }
  return parsed;
}

uint64_t HashOfStack(std::string_view addresses) {
  constexpr uint64_t kFnvPrime = 0x100000001b3;
  uint64_t hash = 0;
  for (const auto& [offset, module] : ParseAddresses(addresses)) {
    hash = (hash ^ offset) * kFnvPrime;
    for (const char c : BaseName(module)) {
      hash = (hash ^ static_cast<uint8_t>(c)) * kFnvPrime;
    }
  }
  return hash;
}

bool IsEarlierInLoop(std::string_view addresses, std::string_view other) {
  const std::vector<Address> a = ParseAddresses(addresses);
  const std::vector<Address> b = ParseAddresses(other);
  if (a.empty() || b.empty()) return !a.empty();
  // All of a thread's stacks end alike, unless one could not be unwound.
  if (a.back().offset != b.back().offset) return a.size() > b.size();
  return std::lexicographical_compare(
      a.rbegin(), a.rend(), b.rbegin(), b.rend(),
      [](const Address& x, const Address& y) { return x.offset < y.offset; });
}

}  // namespace faultline::stacks
