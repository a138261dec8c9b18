#include "transport/verbs/recorder/record.h"

#include <algorithm>
#include <charconv>
#include <iterator>

namespace faultline::internal {
namespace {

// The fields of one line, with room for the object names that they point to.
class EventBuilder {
 public:
  EventBuilder(absl::string_view host, int process) : host_(host) {
    if (process != 0) Add({"process", int64_t{process}});
  }

  void Add(const TraceField& field) {
    if (field_count_ < std::size(fields_)) fields_[field_count_++] = field;
  }

  void AddName(absl::string_view key, const NameTable& names, int value) {
    const absl::string_view name = names.Find(value);
    Add(name.empty() ? TraceField{key, int64_t{value}} : TraceField{key, name});
  }

  void AddObject(absl::string_view key, ObjectId id) {
    if (id.number == 0 || name_count_ == std::size(names_)) return;
    auto& name = names_[name_count_++];
    const absl::string_view kind = KindName(id.kind);
    char* end = std::copy(host_.begin(), host_.end(), name);
    *end++ = '/';
    end = std::copy(kind.begin(), kind.end(), end);
    end = std::to_chars(end, std::end(name), id.number).ptr;
    Add({key, absl::string_view(name, static_cast<size_t>(end - name))});
  }

  void AddCall(const Record& record) {
    Add({IsDataPath(record.verb) ? "op" : "call", record.number});
    Add({"verb", InfoOf(record.verb).name});
  }

  void AddAll(const RecordFields& arguments) {
    for (const RecordField& argument : arguments.values) {
      if (argument.kind != HandleKind::kNone) {
        AddObject(argument.key, {argument.kind, argument.value});
      } else if (argument.names != nullptr) {
        AddName(argument.key, *argument.names,
                static_cast<int>(argument.value));
      } else {
        Add({argument.key, argument.value});
      }
    }
    if (!arguments.text_key.empty()) {
      Add({arguments.text_key, absl::string_view(arguments.text)});
    }
  }

  void Write(int64_t time_ns, absl::string_view kind, TraceSink& sink) const {
    sink.Write({time_ns, host_, kind, {fields_, field_count_}});
  }

 private:
  absl::string_view host_;
  TraceField fields_[36];
  size_t field_count_ = 0;
  char names_[6][RecordPrinter::kMaxHostLength + 32];
  size_t name_count_ = 0;
};

}  // namespace

void RecordFields::AddObject(absl::string_view key, HandleKind kind,
                             const void* address) {
  if (address == nullptr) return;
  values.push_back({key, reinterpret_cast<intptr_t>(address), nullptr, kind});
}

ObjectId RecordFields::FirstObject() const {
  for (const RecordField& argument : values) {
    if (argument.kind != HandleKind::kNone) {
      return {argument.kind, argument.value};
    }
  }
  return {};
}

int64_t RecordFields::ValueOr(absl::string_view key, int64_t otherwise) const {
  for (const RecordField& argument : values) {
    if (argument.key == key) return argument.value;
  }
  return otherwise;
}

RecordPrinter::RecordPrinter(absl::string_view host, int process)
    : host_(host.substr(0, kMaxHostLength)), process_(process) {}

void RecordPrinter::PrintBegin(const Record& record, TraceSink& sink) const {
  EventBuilder line(host_, process_);
  absl::string_view kind =
      record.type == Record::Type::kEvent ? "event" : "completion";
  if (record.type == Record::Type::kCall) {
    kind = "call";
    line.AddCall(record);
    if (record.nth > 0) line.Add({"nth", record.nth});
  }
  line.AddAll(record.arguments);
  line.Write(record.begin_ns, kind, sink);
}

void RecordPrinter::PrintReturn(const Record& record, TraceSink& sink) const {
  EventBuilder line(host_, process_);
  line.AddCall(record);
  if (record.error != 0) line.AddName("errno", kErrnoNames, record.error);
  line.AddObject("made", record.made);
  line.AddAll(record.results);
  line.Write(record.end_ns, "return", sink);
}

}  // namespace faultline::internal
