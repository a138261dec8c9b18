// The results of a search's cells, saved as they come, so that a search that
// was stopped can go on.
#ifndef FAULTLINE_FAULTS_SEARCH_JOURNAL_H_
#define FAULTLINE_FAULTS_SEARCH_JOURNAL_H_

#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "faults/search/cell_result.h"
#include "faults/search/options.h"

namespace faultline::faults {

class Journal {
 public:
  // Keeps what the file has only if it is to resume, and neither the settings
  // nor the contents of the files have changed.
  static absl::StatusOr<Journal> Open(const JournalOptions& options);

  // It was to resume, but had been written for something else.
  bool was_outdated() const { return was_outdated_; }

  // `cell` stands for a plan and the way in which it is run.
  std::optional<CellResult> Find(const std::string& cell) const;
  absl::Status Add(const std::string& cell, CellResult result);

 private:
  absl::Status Append(uint64_t key, const std::string& bytes);

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_ = {nullptr,
                                                           std::fclose};
  std::map<uint64_t, std::string> earlier_;
  bool was_outdated_ = false;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_JOURNAL_H_
