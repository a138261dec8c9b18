// Where a generated workload comes from.
#ifndef FAULTLINE_TESTS_WORKLOADS_CHOICES_H_
#define FAULTLINE_TESTS_WORKLOADS_CHOICES_H_

#include <cstdint>
#include <initializer_list>
#include <random>

#include "absl/functional/function_ref.h"

namespace faultline::workloads {

// Any answers give a legal workload, and zeros give the simplest.
class Choices {
 public:
  virtual ~Choices() = default;

  // From 0 to `count` - 1.
  virtual uint32_t Choose(uint32_t count) = 0;
  // Calls `step` up to `most` times. Shrinking can drop any of the calls.
  virtual void Repeat(uint32_t most, absl::FunctionRef<void()> step) = 0;

  int Below(int count) { return static_cast<int>(Choose(count)); }
  // False is the simpler answer.
  bool OneIn(uint32_t count) { return Choose(count) == count - 1; }
  template <typename T>
  T Pick(std::initializer_list<T> values) {
    return values.begin()[Choose(values.size())];
  }
};

// For runs outside a fault matrix.
class SeededChoices final : public Choices {
 public:
  explicit SeededChoices(uint64_t seed) : random_(seed) {}

  uint32_t Choose(uint32_t count) override { return random_() % count; }
  void Repeat(uint32_t most, absl::FunctionRef<void()> step) override {
    for (uint32_t left = Choose(most + 1); left > 0; --left) step();
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_CHOICES_H_
