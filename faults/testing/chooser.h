// Answers Cell::Choose and Cell::Repeat, from the plan or else from the seed.
#ifndef FAULTLINE_FAULTS_TESTING_CHOOSER_H_
#define FAULTLINE_FAULTS_TESTING_CHOOSER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "faults/plan/plan.h"
#include "faults/search/choice_log.h"
#include "verbs_sim/world.h"
#include "verbs_sim/world/choices.h"

namespace faultline::faults {

// Each host has a stream of its own, as has the scenario's body, so that
// neither faults nor the order of tasks hand one host's choices to another.
class Chooser {
 public:
  // All must outlive the chooser; `log` may be null. Misuse is a finding of
  // `world`.
  Chooser(sim::World& world, const Plan& plan, uint64_t seed, ChoiceLog* log)
      : world_(world), plan_(plan), seed_(seed), log_(log) {}

  uint32_t Choose(uint32_t count);
  void Repeat(uint32_t most, const std::function<void()>& step);

  size_t made() const { return made_; }
  // A message for each list of the plan's choices that says something and was
  // never read.
  std::vector<std::string> UnusedChoices() const;

 private:
  struct Stream {
    uint32_t number;
    sim::Generator random;
    absl::Span<const uint32_t> planned = {};
    uint32_t position = 0;
  };

  std::string CallersHost() const;  // Empty in the scenario's body.
  Stream& CallersStream();
  // The stream's next choice: `drawn` if the plan has none.
  uint32_t Take(Stream& stream, ChoiceLog::Event event, uint32_t largest,
                uint32_t drawn);
  void ReportMisuse(std::string check, std::string message);

  sim::World& world_;
  const Plan& plan_;
  const uint64_t seed_;
  ChoiceLog* const log_;
  std::map<std::string, Stream> streams_;
  size_t made_ = 0;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TESTING_CHOOSER_H_
