// What went wrong according to one or more logs.
#ifndef FAULTLINE_FAULTS_LOGS_INCIDENT_H_
#define FAULTLINE_FAULTS_LOGS_INCIDENT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "faults/logs/logged_failure.h"

namespace faultline::faults {

class FailureReader;

// A failure, and its repeats.
struct Symptom {
  // "FILE:LINE: words", and the number of repeats.
  std::string Source() const;

  LoggedFailure failure;
  size_t log = 0;  // Only symptoms of one log have a known order.
  std::string place;
  std::string words;
  uint64_t repeats = 0;
  // Of the first few that differ, as when both ends report it. See WordingOf.
  std::set<std::string> wordings = {};
  // The place of a complaint just before it that was not understood, if any.
  std::string after_complaint = {};
};

class Incident {
 public:
  // Further ones are only counted.
  static constexpr size_t kMostSymptoms = 200;
  static constexpr size_t kMostUnread = 20;

  using Progress = std::function<void(uint64_t done, uint64_t size)>;

  // Reads the file at `path`; "-" is standard input. kDataLoss means that only
  // its start could be read, and what was in that is kept.
  absl::Status ReadFile(const std::string& path, const Progress& progress = {});
  void ReadText(absl::string_view name, absl::string_view text);

  // In the order of their first lines.
  const std::vector<Symptom>& symptoms() const { return symptoms_; }
  uint64_t symptoms_omitted() const { return symptoms_omitted_; }
  // Lines that look like RDMA trouble but were not understood, one of a kind.
  const std::vector<std::string>& unread() const { return unread_; }
  uint64_t unread_omitted() const { return unread_omitted_; }

 private:
  void FinishLog(FailureReader& failures);
  void Add(absl::string_view name, const LoggedFailure* failure, uint64_t line,
           absl::string_view words);

  std::vector<Symptom> symptoms_;
  std::vector<std::string> unread_;
  std::set<std::string> unread_wordings_;
  uint64_t symptoms_omitted_ = 0;
  uint64_t unread_omitted_ = 0;
  size_t logs_ = 0;
  uint64_t last_complaint_ = 0;  // Its line in this log, or 0.
};

// A message without the words that have digits, which differ from run to run.
std::string WordingOf(absl::string_view message);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_INCIDENT_H_
