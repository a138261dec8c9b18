#include "faults/trace/timeline.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/report/text.h"
#include "faults/trace/story.h"
#include "faults/trace/wording.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

constexpr absl::string_view kTimelineHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Faultline trace</title>
<style>
body { font: 14px/1.45 system-ui, sans-serif; color: #1d2430; background: #fff; margin: 24px auto; padding: 0 24px; max-width: 1280px; }
h1 { font-size: 20px; } h2 { font-size: 16px; margin-top: 28px; } h3 { font-size: 14px; margin: 12px 0 2px; }
p { margin: 4px 0; overflow-wrap: anywhere; } .note { color: #566070; }
.first { border-left: 4px solid #b3261e; background: #fdf1f0; padding: 8px 12px; margin: 14px 0; }
.row { display: flex; height: 22px; align-items: center; } .row:hover { background: #f3f5f8; }
.name { width: 96px; flex: none; font: 12px ui-monospace, monospace; }
.track { position: relative; flex: 1; height: 100%; margin-right: 12px; }
.bar, .key { background: #ccd3dd; font-size: 11px; line-height: 16px; white-space: nowrap; }
.bar { position: absolute; top: 3px; height: 16px; min-width: 2px; overflow: hidden; text-indent: 3px; }
.key { padding: 2px 8px; margin-right: 4px; }
.RESET { background: #e6e9ee; } .INIT { background: #c4def7; } .RTR { background: #86b9ea; }
.RTS { background: #8fd3a6; } .SQD, .SQE { background: #f1d88b; } .ERR { background: #f0a39d; }
.alive { position: absolute; right: -12px; font-size: 11px; line-height: 22px; color: #566070; }
.mark { display: inline-block; min-width: 18px; border-radius: 9px; font: bold 11px/18px system-ui, sans-serif; text-align: center; text-decoration: none; color: #1d2430; background: #ffc247; }
.mark.cause { background: #b3261e; color: #fff; }
.track .mark { position: absolute; top: 2px; margin-left: -9px; }
.tick { position: absolute; border-left: 1px solid #99a2b0; padding-left: 3px; font-size: 11px; color: #566070; white-space: nowrap; }
table { border-collapse: collapse; width: 100%; } tr:target { background: #fff6dd; }
td, th { text-align: left; vertical-align: top; padding: 4px 12px 4px 0; border-bottom: 1px solid #e3e7ec; white-space: nowrap; }
td:last-child { white-space: pre-wrap; overflow-wrap: anywhere; width: 100%; }
</style></head><body>
<h1>Faultline trace</h1>
)";

constexpr absl::string_view kTimelineLegend = R"(<h2>Timeline</h2>
<p class="note">Each bar is an object's life. Changes are spaced evenly, in their order; the axis gives their times.</p>
<p><span class="key RESET">RESET</span><span class="key INIT">INIT</span><span class="key RTR">RTR</span><span class="key RTS">RTS</span><span class="key SQD">SQD, SQE</span><span class="key ERR">ERR</span>
<span class="mark cause">&nbsp;</span> cause <span class="mark">&nbsp;</span> consequence &nbsp;&#9656; never destroyed</p>
)";

class Timeline {
 public:
  Timeline(const Recording& recording, const Diagnosis& diagnosis)
      : recording_(recording),
        diagnosis_(diagnosis),
        steps_(std::min(diagnosis.steps.size(), kMaxTimelineRows)) {
    for (const Step& step : diagnosis.steps) {
      if (step.object != nullptr) Show(*step.object);
    }
    for (const RecordedObject& object : recording.objects()) Show(object);
    for (size_t i = 0; i < steps_; ++i) {
      const Step& step = diagnosis.steps[i];
      const bool has_row =
          step.object != nullptr && shown_.contains(RowOf(*step.object));
      const size_t process = step.process == nullptr ? 0 : step.process->index;
      marks_[has_row ? RowOf(*step.object) : Row{process, kHostRow}].push_back(
          i);
      columns_.push_back(step.line);
    }
    std::sort(columns_.begin(), columns_.end());
    columns_.erase(std::unique(columns_.begin(), columns_.end()),
                   columns_.end());
  }

  std::string Page() {
    out_ = std::string(kTimelineHead);
    for (const std::string& line : Summary(recording_)) {
      absl::StrAppend(&out_, "<p>", EscapeHtml(line), "</p>\n");
    }
    if (const Step* first = diagnosis_.first_cause()) {
      absl::StrAppend(&out_, "<p class=\"first\"><b>First cause</b><br>",
                      EscapeHtml(first->line->host()), ": ",
                      EscapeHtml(StepText(*first)), "</p>\n");
    }
    absl::StrAppend(&out_, kTimelineLegend);
    AddAxis();
    for (const RecordedProcess& process : recording_.processes())
      AddActor(process);
    AddRemainder(recording_.objects().size() - shown_.size(), "object");
    AddSteps();
    return out_ + "</body></html>\n";
  }

 private:
  // The indexes of a process and of one of its objects.
  using Row = std::pair<size_t, size_t>;
  static constexpr size_t kHostRow = SIZE_MAX;

  static Row RowOf(const RecordedObject& object) {
    return {object.process->index, object.index};
  }

  void Show(const RecordedObject& object) {
    if (shown_.size() == kMaxTimelineRows ||
        !shown_.insert(RowOf(object)).second) {
      return;
    }
    columns_.push_back(object.made_by->end);
    if (object.destroyed_by != nullptr)
      columns_.push_back(object.destroyed_by->end);
    for (const StateChange& change : object.states)
      columns_.push_back(change.line);
  }

  // As a percentage of the width; null is the end.
  double X(const TraceLine* line) const {
    if (line == nullptr) return 100;
    const auto at = std::lower_bound(columns_.begin(), columns_.end(), line);
    return 100.0 * static_cast<double>(at - columns_.begin()) /
           static_cast<double>(columns_.size());
  }

  void BeginRow(absl::string_view name) {
    absl::StrAppend(&out_, "<div class=\"row\"><div class=\"name\">",
                    EscapeHtml(name), "</div><div class=\"track\">");
  }

  void EndRow(Row row) {
    for (const size_t index : marks_[row]) {
      const Step& step = diagnosis_.steps[index];
      absl::StrAppendFormat(
          &out_,
          R"(<a class="mark%s" href="#step%d" style="left:%.2f%%" title="%s">%d</a>)",
          step.is_cause() ? " cause" : "", index + 1, X(step.line),
          EscapeHtml(StepText(step)), index + 1);
    }
    out_ += "</div></div>\n";
  }

  void AddAxis() {
    constexpr size_t kTicks = 8;
    BeginRow("time");
    for (size_t i = 0; i < columns_.size(); i += columns_.size() / kTicks + 1) {
      if (X(columns_[i]) > 93) break;
      absl::StrAppendFormat(
          &out_, R"(<span class="tick" style="left:%.2f%%">%s</span>)",
          X(columns_[i]), TimeText(columns_[i]->time_ns));
    }
    out_ += "</div></div>\n";
  }

  void AddActor(const RecordedProcess& process) {
    const Row host_row{process.index, kHostRow};
    const auto first = shown_.lower_bound({process.index, 0});
    const auto end = shown_.lower_bound(host_row);
    if (first == end && !marks_.contains(host_row)) return;
    absl::StrAppend(&out_, "<h3>", EscapeHtml(process.label), "</h3>\n");
    if (marks_.contains(host_row)) {
      BeginRow("host");
      EndRow(host_row);
    }
    for (auto it = first; it != end; ++it)
      AddObject(recording_.objects()[it->second]);
  }

  void AddObject(const RecordedObject& object) {
    const RecordedCall* destroy = object.destroyed_by;
    const TraceLine* end = destroy == nullptr ? nullptr : destroy->end;
    const std::string life =
        absl::StrCat(object.name, ": made at ", PlaceOf(*object.made_by), ", ",
                     destroy == nullptr ? "never destroyed"
                                        : "destroyed at " + PlaceOf(*destroy));
    BeginRow(object.name);
    if (object.states.empty()) AddBar(object.made_by->end, end, "", life);
    for (size_t i = 0; i < object.states.size(); ++i) {
      const bool is_last = i + 1 == object.states.size();
      AddBar(object.states[i].line, is_last ? end : object.states[i + 1].line,
             kQpStateNames.Name(object.states[i].state), life);
    }
    if (destroy == nullptr) out_ += "<span class=\"alive\">&#9656;</span>";
    EndRow(RowOf(object));
  }

  void AddBar(const TraceLine* from, const TraceLine* to,
              absl::string_view state, absl::string_view life) {
    const double width = std::max(0.0, X(to) - X(from));
    absl::StrAppendFormat(
        &out_,
        R"(<div class="bar %s" style="left:%.2f%%;width:%.2f%%" title="%s from %s. %s">%s</div>)",
        state, X(from), width, state.empty() ? "Alive" : state,
        TimeText(from->time_ns), EscapeHtml(life), width > 3.5 ? state : "");
  }

  void AddSteps() {
    if (steps_ == 0) return;
    out_ +=
        "<h2>What went wrong</h2>\n<table><tr><th></th><th>Time</th>"
        "<th>Line</th><th>Host</th><th>What happened</th></tr>\n";
    for (size_t i = 0; i < steps_; ++i) {
      const Step& step = diagnosis_.steps[i];
      absl::StrAppendFormat(
          &out_,
          "<tr id=\"step%d\"><td><span class=\"mark%s\">%d</span></td>"
          "<td>%s</td><td>%d</td><td>%s</td><td>%s</td></tr>\n",
          i + 1, step.is_cause() ? " cause" : "", i + 1,
          TimeText(step.line->time_ns), step.line->number,
          EscapeHtml(step.line->host()), EscapeHtml(StepText(step)));
    }
    out_ += "</table>\n";
    AddRemainder(diagnosis_.steps.size() - steps_, "later step");
  }

  void AddRemainder(size_t count, absl::string_view noun) {
    if (count == 0) return;
    absl::StrAppend(&out_,
                    "<p class=\"note\">Not shown: ", Counted(count, noun),
                    ".</p>\n");
  }

  const Recording& recording_;
  const Diagnosis& diagnosis_;
  const size_t steps_;
  std::set<Row> shown_;
  std::map<Row, std::vector<size_t>> marks_;
  std::vector<const TraceLine*> columns_;
  std::string out_;
};

}  // namespace

std::string TimelinePage(const Recording& recording,
                         const Diagnosis& diagnosis) {
  return Timeline(recording, diagnosis).Page();
}

}  // namespace faultline::faults
