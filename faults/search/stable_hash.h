// A hash that, unlike abseil's, is the same in every process and build.
#ifndef FAULTLINE_FAULTS_SEARCH_STABLE_HASH_H_
#define FAULTLINE_FAULTS_SEARCH_STABLE_HASH_H_

#include <cstdint>

#include "absl/strings/string_view.h"
#include "verbs_sim/world/choices.h"

namespace faultline::faults {

inline uint64_t StableHash(absl::string_view text) {
  uint64_t hash = 0;
  for (const char c : text) {
    hash = sim::Generator(hash ^ static_cast<unsigned char>(c)).Next();
  }
  return hash;
}

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_STABLE_HASH_H_
