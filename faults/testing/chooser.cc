#include "faults/testing/chooser.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "faults/search/stable_hash.h"

namespace faultline::faults {

uint32_t Chooser::Choose(uint32_t count) {
  if (count == 0) {
    ReportMisuse("empty-choice", "Choose(0) has nothing to choose from");
    return 0;
  }
  Stream& stream = CallersStream();
  return Take(stream, ChoiceLog::Event::kChoose, count - 1,
              stream.random.Below(count));
}

// Each step follows a 1, and a 0 follows the last, even when there could be no
// more. A step can then be cut out of the list without moving what comes after.
void Chooser::Repeat(uint32_t most, const std::function<void()>& step) {
  Stream& stream = CallersStream();
  // Single faults and pairs all use seed 0, whose workload must not be empty.
  const uint64_t steps = seed_ == 0
                             ? most - most / 2
                             : stream.random.Next() % (uint64_t{most} + 1);
  for (uint32_t done = 0; made_ <= kMostChoices; ++done) {
    const uint32_t begin = stream.position;
    if (Take(stream, ChoiceLog::Event::kRepeat, done < most ? 1 : 0,
             done < steps ? 1 : 0) == 0) {
      return;
    }
    step();
    if (log_ != nullptr) {
      log_->Add(stream.number, ChoiceLog::Event::kStepEnd, begin);
    }
  }
}

std::vector<std::string> Chooser::UnusedChoices() const {
  std::vector<std::string> messages;
  for (const auto& [host, values] : plan_.choices) {
    const auto is_zero = [](uint32_t value) { return value == 0; };
    if (streams_.contains(host) || std::ranges::all_of(values, is_zero))
      continue;
    messages.push_back(absl::StrCat(
        "the plan has choices for ",
        host.empty() ? "the scenario's body" : "the host '" + host + "'",
        ", which called neither Choose nor Repeat"));
  }
  return messages;
}

std::string Chooser::CallersHost() const {
  const sim::Host* host = world_.current_host();
  return host != nullptr ? host->name() : "";
}

Chooser::Stream& Chooser::CallersStream() {
  const std::string name = CallersHost();
  if (const auto known = streams_.find(name); known != streams_.end()) {
    return known->second;
  }
  Stream stream = {
      .number = static_cast<uint32_t>(streams_.size()),
      .random = sim::Generator(
          sim::Generator(seed_ ^ StableHash("choices of " + name)).Next())};
  if (const auto list = plan_.choices.find(name); list != plan_.choices.end()) {
    stream.planned = list->second;
  }
  if (log_ != nullptr) log_->NameList(stream.number, name);
  return streams_.emplace(name, stream).first->second;
}

uint32_t Chooser::Take(Stream& stream, ChoiceLog::Event event, uint32_t largest,
                       uint32_t drawn) {
  if (++made_ > kMostChoices) {
    if (made_ == kMostChoices + 1) {
      ReportMisuse("too-many-choices",
                   absl::StrCat("the scenario made more than ", kMostChoices,
                                " choices, which no plan can hold; for bulk "
                                "data, choose one number "
                                "and derive the rest from it"));
    }
    // Not the plan's zeros, on which a loop may be spinning.
    return drawn;
  }
  uint32_t value = drawn;
  if (!plan_.choices.empty()) {
    value = stream.position < stream.planned.size()
                ? std::min(stream.planned[stream.position], largest)
                : 0;
  }
  ++stream.position;
  if (log_ != nullptr) log_->Add(stream.number, event, value);
  return value;
}

void Chooser::ReportMisuse(std::string check, std::string message) {
  world_.Report({.host = CallersHost(),
                 .message = std::move(message),
                 .check = std::move(check)});
}

}  // namespace faultline::faults
