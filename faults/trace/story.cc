#include "faults/trace/story.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "faults/report/text.h"
#include "faults/trace/wording.h"
#include "transport/verbs/names.h"

namespace faultline::faults {
namespace {

constexpr size_t kLinesInSection = 40;

void AddSection(absl::string_view title, const std::vector<std::string>& lines,
                std::string& out) {
  if (lines.empty()) return;
  absl::StrAppend(&out, "\n", title, "\n");
  for (size_t i = 0; i < std::min(lines.size(), kLinesInSection); ++i) {
    absl::StrAppend(&out, "  ",
                    absl::StrReplaceAll(lines[i], {{"\n", "\n      "}}), "\n");
  }
  if (lines.size() > kLinesInSection) {
    absl::StrAppend(&out, "  and ", lines.size() - kLinesInSection, " more\n");
  }
}

std::string StepLine(const Step& step) {
  const std::string who(step.process != nullptr ? step.process->label
                                                : step.line->host());
  return absl::StrFormat("%10s  %s%s", TimeText(step.line->time_ns),
                         who.empty() ? "" : who + ": ", StepText(step));
}

std::vector<std::string> Survivors(const Recording& recording) {
  std::vector<std::string> lines;
  for (const RecordedObject& object : recording.objects()) {
    if (object.destroyed_by != nullptr) continue;
    // What a running program still uses is no news.
    const auto was_given_up = [](const RecordedObject* each) {
      return !each->destroys.empty();
    };
    if (!was_given_up(&object) &&
        std::ranges::none_of(object.parents, was_given_up)) {
      continue;
    }
    lines.push_back(
        absl::StrCat(object.process->label, ": ",
                     WhyAlive(object, recording.trace().lines.back())));
  }
  return lines;
}

std::vector<std::string> Waits(const Recording& recording) {
  std::vector<std::string> lines;
  for (const RecordedCall& call : recording.calls()) {
    if (call.end != nullptr || !call.reads_events()) continue;
    lines.push_back(absl::StrCat(call.process->label, ": ", CallText(call),
                                 ", ", PlaceOf(call), ", since ",
                                 TimeText(call.begin->time_ns)));
  }
  return lines;
}

// librdmacm opens and queries each device once, and never closes it. A trace
// does not say who made a call, so this goes by that pattern.
size_t ContextsOfRdmaCm(const Recording& recording) {
  std::set<absl::string_view> hosts;
  for (const TraceLine& line : recording.trace().lines) {
    if (line.kind() == "cm_call") hosts.insert(line.host());
  }
  std::set<std::pair<size_t, absl::string_view>> devices;
  for (const RecordedCall& call : recording.calls()) {
    if (call.verb == Verb::kQueryDevice && call.subject != nullptr &&
        call.subject->destroys.empty() && hosts.contains(call.process->host)) {
      devices.emplace(call.process->index,
                      call.subject->made_by->end->Text("dev"));
    }
  }
  return devices.size();
}

}  // namespace

std::vector<std::string> Summary(const Recording& recording) {
  const Trace& trace = recording.trace();
  int64_t end_ns = 0;
  size_t completions = 0;
  for (const TraceLine& line : trace.lines) {
    end_ns = std::max(end_ns, line.time_ns);
    if (line.kind() == "completion") ++completions;
  }
  const size_t alive = std::ranges::count(recording.objects(), nullptr,
                                          &RecordedObject::destroyed_by);
  const size_t kept = ContextsOfRdmaCm(recording);
  std::vector<std::string> lines = {
      absl::StrCat(trace.source, ": ",
                   Counted(recording.processes().size(), "process", "es"), ", ",
                   Counted(recording.calls().size(), "call"), " and ",
                   Counted(completions, "completion"), " in ", TimeText(end_ns),
                   "; ", Counted(recording.objects().size(), "object"), ", ",
                   alive - kept, " never destroyed.")};
  if (kept != 0) {
    lines.push_back(absl::StrCat("That leaves out ", Counted(kept, "context"),
                                 " that librdmacm keeps open until exit."));
  }
  if (!recording.reason().empty()) {
    lines.push_back(
        absl::StrCat("Written by a flight recorder: ", recording.reason()));
  }
  if (recording.has_gaps()) {
    lines.emplace_back("The recorder had dropped older records.");
  }
  if (trace.parts > 1) {
    lines.push_back(absl::StrCat(
        "It joins ", trace.parts,
        " traces, each with its own clock. They are told in the file's order, "
        "so a cause in a later one may have come first."));
  }
  if (trace.cut_off) {
    lines.emplace_back(
        "The trace is cut off; it was read to its last whole line.");
  }
  return lines;
}

std::string StepText(const Step& step) {
  if (step.times == 1) return step.text;
  return absl::StrCat(step.text, " (", step.times, " times)");
}

std::string TellStory(const Recording& recording, const Diagnosis& diagnosis) {
  std::string out = absl::StrJoin(Summary(recording), "\n") + "\n";
  const Step* first = diagnosis.first_cause();
  std::vector<std::string> mistakes;
  std::vector<std::string> before;
  std::vector<std::string> after;
  std::vector<std::string> harmless;
  // A first cause in the program's own calls leads the story as it is.
  const bool leads_with_mistakes = first != nullptr && first->is_cause();
  for (const Step& step : diagnosis.steps) {
    if (&step == first) continue;
    if (step.blame == Step::Blame::kHarmless) {
      harmless.push_back(StepLine(step));
    } else if (step.blame == Step::Blame::kProgram && leads_with_mistakes) {
      mistakes.push_back(StepLine(step));
    } else {
      (&step < first ? before : after)
          .push_back(StepLine(step) +
                     (step.is_cause() ? " [another cause]" : ""));
    }
  }
  if (first == nullptr) {
    out += "\nNo call, completion or event in it went wrong.\n";
  } else {
    AddSection("What the program did wrong", mistakes, out);
    AddSection(first->is_cause() ? "First cause"
                                 : "First cause (in the program's own calls)",
               {StepLine(*first)}, out);
  }
  AddSection("Then", after, out);
  AddSection("Before it, from the program's own calls", before, out);
  AddSection("Harmless", harmless, out);
  AddSection("Left behind", Survivors(recording), out);
  AddSection("Still waiting for an event", Waits(recording), out);
  return Printable(out);
}

std::string TellReplay(const Recording& recording, const Diagnosis& diagnosis) {
  const Replay& replay = diagnosis.replay;
  std::string out = absl::StrCat(
      absl::StrJoin(Summary(recording), "\n"), "\nReplayed ",
      Counted(replay.calls_played, "call"), " of set-up and teardown on the ",
      replay.device.plan.device, " profile.\n");
  std::vector<std::string> causes;
  std::vector<std::string> followed;
  std::vector<std::string> unplayed;
  for (const Step& step : diagnosis.steps) {
    const RecordedCall* call =
        step.calls.empty() ? nullptr : step.calls.front();
    const bool played =
        call != nullptr && !call->has_unacked_events() &&
        replay.verdicts[call->index].kind == Verdict::Kind::kConsequence;
    (step.is_cause() ? causes
     : played        ? followed
                     : unplayed)
        .push_back(StepLine(step));
  }
  AddSection("Causes, taken from the trace", causes, out);
  AddSection("The simulator then did the same by itself", followed, out);
  AddSection("Explained by the trace, and not replayed", unplayed, out);
  if (const auto& difference = replay.first_difference) {
    absl::StrAppend(
        &out, "\nThe replay first differs at line ",
        difference->call->begin->number, ", on ",
        difference->call->process->label,
        ":\n  recorded:   ", OutcomeText(*difference->call),
        "\n  simulated:  ", kErrnoNames.Name(difference->error), " because ",
        difference->reason,
        "\nAnother profile (--device) may be nearer to that NIC.\n");
  } else {
    out += "\nEvery replayed call ended as it was recorded.\n";
  }
  return Printable(out);
}

}  // namespace faultline::faults
