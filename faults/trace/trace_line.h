// The lines of a trace, packed so that they take less memory than their text.
#ifndef FAULTLINE_FAULTS_TRACE_TRACE_LINE_H_
#define FAULTLINE_FAULTS_TRACE_TRACE_LINE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "transport/verbs/names.h"
#include "transport/verbs/trace_event.h"

namespace faultline::faults {

class LineStore;

// What the lines of one kind, with the same fields, have in common.
struct LineShape {
  struct Field {
    absl::string_view key;
    bool is_text;
  };

  const LineStore* store;
  absl::string_view kind;
  std::vector<Field> fields;
};

// Points into its store.
class TraceLine {
 public:
  absl::string_view host() const;
  absl::string_view kind() const { return shape_->kind; }
  // All but those two and the time.
  std::vector<TraceField> fields() const;

  bool Has(absl::string_view key) const { return IndexOf(key).has_value(); }
  // Empty if the field is absent, or is a number.
  absl::string_view Text(absl::string_view key) const;
  int64_t Number(absl::string_view key, int64_t otherwise = 0) const;
  // A field that is a name from `names`, or a number.
  std::optional<int> Named(absl::string_view key, const NameTable& names) const;

  int64_t time_ns = 0;
  int number = 0;  // In the file, from 1.

 private:
  friend class LineStore;

  std::optional<size_t> IndexOf(absl::string_view key) const;
  // The host's is first, and then each field's.
  uint64_t ValueAt(size_t index) const;

  uint32_t offset_ = 0;  // Of its values.
  const LineShape* shape_ = nullptr;
};

// Keeps each different text and shape once. A line's values are a run of
// variable-length integers, in which a text is its number.
class LineStore {
 public:
  LineStore() = default;
  LineStore(const LineStore&) = delete;
  LineStore& operator=(const LineStore&) = delete;

  TraceLine Add(const TraceEvent& event, int number);

 private:
  friend class TraceLine;

  uint32_t Intern(absl::string_view text);
  const LineShape& ShapeOf(const TraceEvent& event);
  void Append(uint64_t value);

  std::deque<uint8_t> values_;
  std::deque<std::string> texts_;
  absl::flat_hash_map<absl::string_view, uint32_t> numbers_of_texts_;
  std::deque<LineShape> shapes_;
  absl::flat_hash_map<std::string, const LineShape*> shapes_by_signature_;
  std::string signature_;  // Saves an allocation.
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_TRACE_LINE_H_
