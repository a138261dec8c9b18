// One call, completion or event as the recorder holds it, and its trace lines.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_RECORD_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_RECORD_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/strings/string_view.h"
#include "transport/verbs/handle_kind.h"
#include "transport/verbs/names.h"
#include "transport/verbs/object_table.h"
#include "transport/verbs/trace_event.h"
#include "transport/verbs/verb.h"
#include "transport/verbs/verb_traits.h"  // IWYU pragma: export

namespace faultline::internal {

struct RecordField {
  absl::string_view key;  // Of a literal.
  // For an object: its address, until RecordingVerbs turns that into its
  // number.
  int64_t value = 0;
  const NameTable* names = nullptr;
  HandleKind kind = HandleKind::kNone;
};

// The arguments of a call, or its results. Allocates only for a text, or for
// more values than any data-path call has.
struct RecordFields {
  void Add(absl::string_view key, int64_t value) {
    values.push_back({key, value});
  }
  void AddName(absl::string_view key, const NameTable& names, int value) {
    values.push_back({key, value, &names});
  }
  // Ignores null.
  void AddObject(absl::string_view key, HandleKind kind, const void* address);
  void AddObject(absl::string_view key, ObjectId id) {
    values.push_back({key, id.number, nullptr, id.kind});
  }
  // The first object, once numbered.
  ObjectId FirstObject() const;
  int64_t ValueOr(absl::string_view key, int64_t otherwise) const;

  absl::InlinedVector<RecordField, 6> values;
  absl::string_view text_key;
  std::string text;
};

struct Record {
  enum class Type : uint8_t { kCall, kCompletion, kEvent };

  Type type = Type::kCall;
  Verb verb = Verb::kPollCq;
  bool returned = false;
  int error = 0;
  int64_t serial = 0;  // Orders all records.
  int64_t number = 0;  // The `call` or `op` field.
  int64_t nth = 0;
  int64_t begin_ns = 0;
  int64_t end_ns = 0;
  ObjectId made;
  RecordFields arguments;
  RecordFields results;
};

// Turns records into trace events. Neither allocates nor locks once made.
class RecordPrinter {
 public:
  // Longer host names are cut short.
  static constexpr size_t kMaxHostLength = 128;

  RecordPrinter(absl::string_view host, int process);

  // A "call", "completion" or "event" line.
  void PrintBegin(const Record& record, TraceSink& sink) const;
  void PrintReturn(const Record& record, TraceSink& sink) const;

  const std::string& host() const { return host_; }

 private:
  std::string host_;
  int process_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_RECORD_H_
