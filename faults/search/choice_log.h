// The choices that a scenario made in one run, kept where they outlive a crash.
#ifndef FAULTLINE_FAULTS_SEARCH_CHOICE_LOG_H_
#define FAULTLINE_FAULTS_SEARCH_CHOICE_LOG_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace faultline::faults {

// The most that one run may make, so that they always fit in a plan.
inline constexpr size_t kMostChoices = 65536;

// The choices of one host's tasks, or of the scenario's body.
struct ChoiceList {
  // One call of the function given to Cell::Repeat: values [begin, end), of
  // which the first is the 1 that asked for it.
  struct Step {
    size_t begin = 0;
    size_t end = 0;
    size_t depth = 0;  // How many steps were under way when it began.
  };

  std::vector<uint32_t> values;
  std::vector<bool> by_repeat;  // For each value: it says "again" or "stop".
  std::vector<Step> steps;      // In the order in which they began.
};

// By host, as in Plan::choices.
using Workload = std::map<std::string, ChoiceList>;

// Made before a fork, written by the child, and read once the child has ended.
class ChoiceLog {
 public:
  enum class Event : uint8_t {
    kChoose,   // Cell::Choose returned the value.
    kRepeat,   // Cell::Repeat goes on (1) or stops (0).
    kStepEnd,  // The step that began at this index of the list has returned.
    kLetter,   // The next letter of the list's host; see NameList.
  };

  static absl::StatusOr<ChoiceLog> Create();

  // Lists are numbered by the writer.
  void NameList(uint32_t list, absl::string_view host);
  void Add(uint32_t list, Event event, uint32_t value);

  // A step that never returned takes the rest of its list.
  Workload Read() const;

 private:
  struct Shared;

  ChoiceLog() = default;

  std::shared_ptr<Shared> shared_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_CHOICE_LOG_H_
