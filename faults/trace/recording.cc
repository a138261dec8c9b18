#include "faults/trace/recording.h"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <optional>
#include <tuple>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

using internal::HandleKind;

// The fields that name objects. The first that a call has is its subject.
constexpr absl::string_view kObjectKeys[] = {
    "context", "pd",      "qp",      "mr",      "mw", "ah",
    "cq",      "send_cq", "recv_cq", "channel", "srq"};

int64_t ProcessNumber(const TraceLine& line) {
  return line.Number("process", 1);
}

std::optional<internal::ObjectId> ParseObjectName(absl::string_view name) {
  for (size_t i = 1; i < internal::kHandleKinds; ++i) {
    const auto kind = static_cast<HandleKind>(i);
    absl::string_view digits = name;
    int number = 0;
    if (absl::ConsumePrefix(&digits, internal::KindName(kind)) &&
        absl::SimpleAtoi(digits, &number) && number > 0) {
      return internal::ObjectId{kind, number};
    }
  }
  return std::nullopt;
}

}  // namespace

class Recording::Builder {
 public:
  explicit Builder(Recording& recording) : out_(recording) {}

  absl::Status Add(const TraceLine& line) {
    if (line.kind() == "call") return AddCall(line);
    if (line.kind() == "return") return AddReturn(line);
    if (line.kind() == "run") {
      if (line.Has("seed")) out_.simulation_ = &line;
      if (line.Has("reason")) out_.reason_ = line.Text("reason");
      out_.has_gaps_ |= line.Number("dropped") > 0;
    } else if (line.kind() == "fault" || line.kind() == "refusal") {
      Attach(line);
    } else {
      NoteFailedQp(line);
    }
    return absl::OkStatus();
  }

  void Finish() {
    for (const auto& [key, call] : open_) Index(*call);
    std::map<absl::string_view, int> on_host;
    for (const RecordedProcess& process : out_.processes_)
      ++on_host[process.host];
    for (RecordedProcess& process : out_.processes_) {
      process.shares_host = on_host[process.host] > 1;
      process.label = std::string(process.host);
      if (process.shares_host) {
        absl::StrAppend(&process.label, " process ", process.number);
      }
    }
  }

 private:
  // The process, and the "call" and "op" fields.
  using CallKey = std::tuple<size_t, int64_t, int64_t>;

  static CallKey KeyOf(const RecordedProcess& process, const TraceLine& line) {
    return {process.index, line.Number("call"), line.Number("op")};
  }

  RecordedObject& Edit(const RecordedObject& object) {
    return out_.objects_[object.index];
  }

  void Index(const RecordedCall& call) {
    const auto at = &call.last_line() - out_.trace_.lines.data();
    out_.call_by_line_[static_cast<size_t>(at)] = call.index + 1;
  }

  absl::Status AddCall(const TraceLine& line) {
    // A later release may know more verbs.
    const std::optional<int> verb = kVerbNames.Parse(line.Text("verb"));
    if (!verb) return absl::OkStatus();
    RecordedProcess*& process =
        out_.process_by_name_[{line.host(), ProcessNumber(line)}];
    if (process == nullptr) {
      if (out_.processes_.size() == kMaxTraceProcesses) {
        return absl::InvalidArgumentError(absl::StrCat(
            "a trace may have at most ", kMaxTraceProcesses, " processes"));
      }
      process = &out_.processes_.emplace_back(RecordedProcess{
          out_.processes_.size(), line.host(), ProcessNumber(line)});
    }
    RecordedCall& call = out_.calls_.emplace_back(
        RecordedCall{static_cast<uint32_t>(out_.calls_.size()),
                     static_cast<Verb>(*verb), process, &line});
    for (const absl::string_view key : kObjectKeys) {
      if (call.subject == nullptr) call.subject = out_.ObjectIn(line, key);
    }
    if (call.subject != nullptr && internal::IsDestroy(call.verb)) {
      Edit(*call.subject).destroys.push_back(&call);
    }
    if (!open_.emplace(KeyOf(*process, line), &call).second) {
      return absl::InvalidArgumentError(
          "this call has the number of one that is still in progress");
    }
    latest_[{line.host(), call.family()}] = &call;
    latest_[{line.host(), call.verb}] = &call;
    return absl::OkStatus();
  }

  absl::Status AddReturn(const TraceLine& line) {
    const RecordedProcess* process = out_.ProcessOf(line);
    const auto it =
        process == nullptr ? open_.end() : open_.find(KeyOf(*process, line));
    if (it == open_.end()) return absl::OkStatus();
    RecordedCall& call = *it->second;
    open_.erase(it);
    call.end = &line;
    Index(call);
    if (line.Has("errno")) {
      call.error = line.Named("errno", kErrnoNames).value_or(0);
      if (call.error != 0) return absl::OkStatus();
      return absl::InvalidArgumentError("\"errno\" is not an errno");
    }
    if (line.Has("made")) return AddObject(call);
    if (call.subject == nullptr) return absl::OkStatus();
    RecordedObject& subject = Edit(*call.subject);
    if (internal::IsDestroy(call.verb) && subject.destroyed_by == nullptr) {
      subject.destroyed_by = &call;
    } else if (call.verb == Verb::kModifyQp) {
      SetState(subject, line, call.begin->Named("to", kQpStateNames));
    } else if (call.verb == Verb::kQueryQp) {
      SetState(subject, line, line.Named("state", kQpStateNames));
    }
    return absl::OkStatus();
  }

  absl::Status AddObject(RecordedCall& call) {
    const absl::string_view full_name = call.end->Text("made");
    const absl::string_view name = full_name.substr(full_name.rfind('/') + 1);
    const std::optional<internal::ObjectId> id = ParseObjectName(name);
    if (!id) return absl::OkStatus();
    if (out_.by_name_.contains({call.process->index, full_name})) {
      return absl::InvalidArgumentError(absl::StrCat(
          name, " is made twice; traces that are joined need different hosts"));
    }
    RecordedObject& object = out_.objects_.emplace_back(RecordedObject{
        out_.objects_.size(), *id, std::string(name), call.process, &call});
    for (const absl::string_view key : kObjectKeys) {
      const RecordedObject* parent = out_.ObjectIn(*call.begin, key);
      if (parent == nullptr || parent->id.kind >= id->kind ||
          std::ranges::count(object.parents, parent) > 0) {
        continue;
      }
      object.parents.push_back(parent);
      Edit(*parent).children.push_back(&object);
    }
    out_.by_name_[{call.process->index, full_name}] = &object;
    call.made = &object;
    SetState(object, *call.end, IBV_QPS_RESET);
    return absl::OkStatus();
  }

  static void SetState(RecordedObject& qp, const TraceLine& line,
                       std::optional<int> state) {
    if (!qp.is(HandleKind::kQp) || !state) return;
    if (qp.states.empty() || qp.states.back().state != *state) {
      qp.states.push_back({&line, *state});
    }
  }

  // Gives a fault or a refusal to the call that it interrupted.
  void Attach(const TraceLine& line) {
    const std::optional<int> verb = kVerbNames.Parse(line.Text("verb"));
    if (!verb) return;
    const auto it = latest_.find({line.host(), static_cast<Verb>(*verb)});
    if (it == latest_.end() || it->second->end != nullptr) return;
    (line.kind() == "fault" ? it->second->fault : it->second->refusal) = &line;
  }

  void NoteFailedQp(const TraceLine& line) {
    if (line.kind() == "packet") return;
    const RecordedObject* qp = out_.ObjectIn(line, "qp");
    if (qp == nullptr || qp->destroyed_by != nullptr) return;
    const absl::string_view type = line.Text("type");
    if (line.kind() == "qp_state" && line.Has("reason")) {
      SetState(Edit(*qp), line, line.Named("to", kQpStateNames));
    } else if (type == "QP_FATAL" || type == "QP_REQ_ERR" ||
               type == "QP_ACCESS_ERR" ||
               (line.kind() == "completion" &&
                line.Text("status") != "SUCCESS" &&
                qp->made_by->begin->Text("type") == "RC")) {
      // What is read after a RESET belongs to the connection before it.
      if (qp->StateAt(line) != IBV_QPS_RESET) {
        SetState(Edit(*qp), line, IBV_QPS_ERR);
      }
    }
  }

  Recording& out_;
  std::map<CallKey, RecordedCall*> open_;
  std::map<std::pair<absl::string_view, Verb>, RecordedCall*> latest_;
};

bool RecordedObject::AliveAt(const TraceLine& line) const {
  return made_by->end < &line &&
         (destroyed_by == nullptr || destroyed_by->end >= &line);
}

int RecordedObject::StateAt(const TraceLine& line) const {
  const auto later = std::partition_point(
      states.begin(), states.end(),
      [&](const StateChange& change) { return change.line < &line; });
  return later == states.begin() ? IBV_QPS_RESET : (later - 1)->state;
}

const RecordedObject& RecordedObject::context() const {
  const RecordedObject* object = this;
  while (!object->parents.empty()) object = object->parents.front();
  return *object;
}

absl::StatusOr<Recording> Recording::From(absl::StatusOr<Trace> trace) {
  if (!trace.ok()) return trace.status();
  Recording recording;
  recording.trace_ = *std::move(trace);
  recording.call_by_line_.resize(recording.trace_.lines.size());
  Builder builder(recording);
  for (const TraceLine& line : recording.trace_.lines) {
    if (const absl::Status status = builder.Add(line); !status.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          recording.trace_.source, ":", line.number, ": ", status.message()));
    }
  }
  builder.Finish();
  return recording;
}

const RecordedProcess* Recording::ProcessOf(const TraceLine& line) const {
  const auto it =
      process_by_name_.lower_bound({line.host(), ProcessNumber(line)});
  if (it == process_by_name_.end() || it->first.first != line.host())
    return nullptr;
  return !line.Has("process") || it->first.second == ProcessNumber(line)
             ? it->second
             : nullptr;
}

const RecordedObject* Recording::ObjectIn(const TraceLine& line,
                                          absl::string_view key) const {
  const absl::string_view name = line.Text(key);
  const RecordedProcess* process = name.empty() ? nullptr : ProcessOf(line);
  if (process == nullptr) return nullptr;
  const auto it = by_name_.find({process->index, name});
  return it == by_name_.end() ? nullptr : it->second;
}

bool Recording::IsCutOffIn(const RecordedCall& call) const {
  return call.end == nullptr && trace_.cut_off &&
         trace_.lines.back().time_ns - call.begin->time_ns < kSlowCallNs;
}

const RecordedCall* Recording::CallEndingAt(const TraceLine& line) const {
  assert(&line >= trace_.lines.data() && &line <= &trace_.lines.back());
  const uint32_t place =
      call_by_line_[static_cast<size_t>(&line - trace_.lines.data())];
  return place == 0 ? nullptr : &calls_[place - 1];
}

}  // namespace faultline::faults
