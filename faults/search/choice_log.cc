#include "faults/search/choice_log.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "faults/search/workers.h"

namespace faultline::faults {
namespace {

// Each choice, the end of the step that it may begin, and the hosts' names.
constexpr size_t kMostLogEntries = 3 * kMostChoices;

struct ListInProgress {
  void Take(ChoiceLog::Event event, uint32_t value) {
    using Event = ChoiceLog::Event;
    if (event == Event::kLetter) {
      host += static_cast<char>(value);
    } else if (event == Event::kStepEnd) {
      EndStep(value);
    } else {
      if (event == Event::kRepeat && value != 0) {
        const size_t depth = open.size();
        open[list.values.size()] = list.steps.size();
        list.steps.push_back({.begin = list.values.size(), .depth = depth});
      }
      list.values.push_back(value);
      list.by_repeat.push_back(event == Event::kRepeat);
    }
  }

  void EndStep(size_t begin) {
    if (const auto step = open.extract(begin)) {
      list.steps[step.mapped()].end = list.values.size();
    }
  }

  std::string host;
  ChoiceList list;
  std::map<size_t, size_t> open;  // Indices into list.steps, by their `begin`.
};

}  // namespace

struct ChoiceLog::Shared {
  struct Entry {
    uint32_t list;
    uint32_t value;
    Event event;
  };

  size_t size;
  Entry entries[kMostLogEntries];
};

absl::StatusOr<ChoiceLog> ChoiceLog::Create() {
  ChoiceLog log;
  log.shared_ = MapShared<Shared>();
  if (log.shared_ == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot record a cell's choices: mmap: ", std::strerror(errno)));
  }
  return log;
}

void ChoiceLog::NameList(uint32_t list, absl::string_view host) {
  for (const char letter : host) {
    Add(list, Event::kLetter, static_cast<unsigned char>(letter));
  }
}

void ChoiceLog::Add(uint32_t list, Event event, uint32_t value) {
  if (shared_->size >= kMostLogEntries) return;
  shared_->entries[shared_->size] = {list, value, event};
  ++shared_->size;
}

Workload ChoiceLog::Read() const {
  std::map<uint32_t, ListInProgress> lists;
  // A cell that crashed may have written anywhere.
  for (size_t i = 0; i < std::min(shared_->size, kMostLogEntries); ++i) {
    const Shared::Entry& entry = shared_->entries[i];
    lists[entry.list].Take(entry.event, entry.value);
  }
  Workload workload;
  for (auto& [number, read] : lists) {
    while (!read.open.empty()) read.EndStep(read.open.begin()->first);
    workload[read.host] = std::move(read.list);
  }
  return workload;
}

}  // namespace faultline::faults
