// The simulator's only source of chance.
#ifndef FAULTLINE_VERBS_SIM_WORLD_CHOICES_H_
#define FAULTLINE_VERBS_SIM_WORLD_CHOICES_H_

#include <cstdint>

namespace faultline::sim {

// SplitMix64: the same numbers in every build and on every machine.
class Generator {
 public:
  explicit Generator(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  // In [0, bound).
  uint32_t Below(uint32_t bound) {
    return static_cast<uint32_t>(((Next() >> 32) * bound) >> 32);
  }

 private:
  uint64_t state_;
};

// Chooses among legal orders. Choice 0 must mean the usual order, and seed 0
// makes every choice 0.
class Choices {
 public:
  explicit Choices(uint64_t seed) : seed_(seed), orders_(seed), bits_(~seed) {}

  uint64_t seed() const { return seed_; }
  bool usual_order() const { return seed_ == 0; }

  // In [0, count).
  uint32_t Choose(uint32_t count) {
    return usual_order() || count < 2 ? 0 : orders_.Below(count);
  }

  // For nonces and junk. Varies under seed 0 too, and changes no Choose.
  uint64_t Bits() { return bits_.Next(); }

 private:
  uint64_t seed_;
  Generator orders_;
  Generator bits_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_WORLD_CHOICES_H_
