// The findings that a project has accepted. docs/ci.md describes their file.
#ifndef FAULTLINE_FAULTS_SEARCH_KNOWN_FINDINGS_H_
#define FAULTLINE_FAULTS_SEARCH_KNOWN_FINDINGS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "faults/plan/plan.h"
#include "verbs_sim/world/finding.h"

namespace faultline::faults {

// What tells a finding from others, and outlasts edits elsewhere in the code.
struct StableSignature {
  static StableSignature Of(const sim::Finding& finding, const Plan& plan);

  // Two places in one function differ by `source` if both have that, and
  // otherwise by `lines` if both have those.
  bool IsAtPlaceOf(const StableSignature& other) const;
  // As an entry: whether it accepts `found`.
  bool Covers(const StableSignature& found) const;
  std::string ToString() const;

  std::string text;    // "crash SIGSEGV in KeyOf < main".
  std::string source;  // A hash of what its lines say.
  std::string lines;   // "+1,+9": from the start of each function.
  // Most objects are made in one place and can be leaked in many, so a leak is
  // also known by where a fault struck: "FUNCTION@HASH", or "other" for a fault
  // that is no call's. An entry with none accepts it after any, or none.
  std::vector<std::string> after;
};

class KnownFindings {
 public:
  struct Entry {
    StableSignature signature;
    int line = 0;         // In the file; 0 for one that was learnt.
    std::string comment;  // Of one that was learnt.
    uint64_t cells = 0;   // That had it, in every search so far.
  };

  // An error names the line. With `learns`, the file need not exist.
  static absl::StatusOr<KnownFindings> Load(const std::string& path,
                                            bool learns);

  // The index of its entry.
  std::optional<size_t> Find(const sim::Finding& finding,
                             const Plan& plan) const;
  // The same; but a list that learns makes an entry for it if there is none.
  std::optional<size_t> Accept(const sim::Finding& finding, const Plan& plan);

  // Adds what it has learnt to the end of the file.
  absl::Status Save() const;

  const std::string& path() const { return path_; }
  bool learns() const { return learns_; }
  std::vector<Entry>& entries() { return entries_; }
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::string path_;
  bool learns_ = false;
  std::string text_;  // As it was read.
  std::vector<Entry> entries_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_KNOWN_FINDINGS_H_
