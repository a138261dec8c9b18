// The report as text.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "faults/plan/format.h"
#include "faults/report/report.h"
#include "faults/report/summary.h"
#include "faults/report/text.h"

namespace faultline::faults {
namespace {

constexpr size_t kLineWidth = 80;
// With more, a replay command names the plan's file if it can.
constexpr size_t kMostChoicesInFlags = 32;
constexpr absl::string_view kBold = "1";
constexpr absl::string_view kRed = "1;31";
constexpr absl::string_view kGreen = "32";
constexpr absl::string_view kYellow = "33";

std::string Paint(absl::string_view text, absl::string_view style, bool color) {
  if (!color) return std::string(text);
  return absl::StrCat("\033[", style, "m", text, "\033[0m");
}

std::string Wrap(absl::string_view text) {
  std::string lines;
  size_t width = 0;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    if (width != 0) {
      const bool full = width + 1 + word.size() > kLineWidth;
      lines += full ? '\n' : ' ';
      width = full ? 0 : width + 1;
    }
    absl::StrAppend(&lines, word);
    width += word.size();
  }
  return lines + "\n";
}

using TableLine = std::pair<std::string, OutcomeCounts>;

// The single faults of each verb or noun, in the order in which a run meets
// them; then those that act on the world.
std::vector<TableLine> LinesOf(const SearchResult& result) {
  std::vector<TableLine> lines;
  for (const bool world : {false, true}) {
    for (const SiteRow& row : result.rows) {
      for (const auto& [label, fault] : row.singles) {
        if (IsWorldFault(fault.kind) != world) continue;
        const std::string name(world || fault.kind == FaultKind::kPause
                                   ? NameOf(fault.kind)
                                   : row.where);
        auto line = std::ranges::find(lines, name, &TableLine::first);
        if (line == lines.end()) line = lines.insert(line, {name, {}});
        line->second += fault.counts;
      }
    }
  }
  const auto add = [&](absl::string_view name, const PhaseResult& phase) {
    if (phase.counts.total() != 0) lines.emplace_back(name, phase.counts);
  };
  add("the plan's, moved", result.positions);
  add("calls, threads held", result.held);
  add("pairs of pauses", result.pause_pairs);
  add("pairs of faults", result.pairs);
  add("workloads, no faults", result.workloads);
  const bool generated = result.workloads.counts.total() != 0;
  add(generated ? "workloads with faults" : "random runs", result.random);
  lines.emplace_back("total", result.total());
  return lines;
}

std::string FormatLine(const TableLine& line, bool with_known, bool color) {
  const auto column = [&](uint64_t count, int width, absl::string_view style) {
    if (count == 0) return absl::StrFormat("%*s", width, "-");
    return Paint(absl::StrFormat("%*d", width, count), style, color);
  };
  const auto& [name, counts] = line;
  // A long name, such as rdma_create_event_channel, takes room from its count.
  const int room = std::max(0, 29 - static_cast<int>(name.size()));
  return absl::StrCat(absl::StrFormat("%s %*d", name, room, counts.total()),
                      column(counts.recovered, 11, kGreen),
                      column(counts.failed_cleanly, 16, kYellow),
                      column(counts.findings, 10, kRed),
                      column(counts.not_reached, 13, "0"),
                      with_known ? column(counts.known, 7, "0") : "", "\n");
}

std::string Indent(absl::string_view text) {
  std::string lines;
  for (const absl::string_view line :
       absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&lines, "    ", line, "\n");
  }
  return lines;
}

}  // namespace

bool WantsColor(int fd) {
  const char* no_color = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return (no_color == nullptr || *no_color == '\0') && isatty(fd) == 1 &&
         (terminal == nullptr || absl::string_view(terminal) != "dumb");
}

std::string ShellQuote(absl::string_view word) {
  const bool plain = std::all_of(word.begin(), word.end(), [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-+=./:,@", c);
  });
  if (plain && !word.empty()) return std::string(word);
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

std::string PlanFlags(const Plan& plan) {
  std::vector<std::string> flags;
  if (plan.seed.has_value())
    flags.push_back(absl::StrCat("--seed=", *plan.seed));
  if (!plan.device.empty()) {
    flags.push_back("--device=" + ShellQuote(plan.device));
  }
  const std::string text = FormatPlan({.settings = plan.settings,
                                       .rules = plan.rules,
                                       .choices = plan.choices});
  std::vector<absl::string_view> lines =
      absl::StrSplit(text, '\n', absl::SkipEmpty());
  for (size_t i = 1; i < lines.size(); ++i) {  // The first is the version.
    if (lines[i][0] != '#') flags.push_back("--fault=" + ShellQuote(lines[i]));
  }
  return absl::StrJoin(flags, " ");
}

std::string FormatReplay(const Plan& plan, const ReportOptions& options) {
  size_t choices = 0;
  for (const auto& [host, values] : plan.choices) choices += values.size();
  std::vector<std::string> parts = {
      options.replay,
      options.plan_file.empty() || choices <= kMostChoicesInFlags
          ? PlanFlags(plan)
          : absl::StrCat("--plan=", ShellQuote(options.plan_file),
                         " --device=", ShellQuote(plan.device)),
      options.replay_operands};
  std::erase(parts, "");
  return absl::StrJoin(parts, " ");
}

std::string FormatTable(const SearchResult& result,
                        const ReportOptions& options) {
  std::string text;
  if (!options.title.empty()) {
    absl::StrAppend(&text, Paint(options.title, kBold, options.color), "\n");
  }
  if (result.total().total() == 0) {
    text += "No fault was tried: ";
    if (result.tested_nothing() && result.hosts.empty())
      return text + "the run reached no fault site.\n";
    return text + (result.failures.empty()
                       ? result.out_of_time
                             ? "the budget ran out first.\n"
                             : "the limits leave no cell to run.\n"
                       : "it fails without one.\n");
  }
  const bool with_known = result.total().known != 0;
  absl::StrAppend(
      &text,
      Paint(absl::StrFormat("%-22s%8s%11s%16s%10s%13s%s", "fault in", "cells",
                            "recovered", "failed cleanly", "findings",
                            "not reached", with_known ? "  known" : ""),
            kBold, options.color),
      "\n");
  for (const TableLine& line : LinesOf(result)) {
    text += FormatLine(line, with_known, options.color);
  }
  absl::StrAppend(&text, "\n", Wrap(DescribeSampling(result)));
  if (const std::string fired = DescribeFired(result); !fired.empty()) {
    text += Wrap(absl::StrCat("Faults fired: ", fired, "."));
  }
  if (!result.call_sites.empty()) text += Wrap(DescribeCallSites(result));
  for (const auto& [entry, cells] : KnownCountsOf(result, options)) {
    if (cells == 0) continue;
    absl::StrAppend(&text, entry->line != 0 ? "Known" : "New", ", in ",
                    Counted(cells, "cell"), ": ", entry->signature.text, "\n");
  }
  return text;
}

std::string FormatKnownChanges(const KnownFindings& known, bool partial) {
  std::string text;
  uint64_t learnt = 0;
  for (const KnownFindings::Entry& entry : known.entries()) {
    learnt += entry.line == 0;
    if (entry.line == 0 || entry.cells != 0) continue;
    absl::StrAppend(&text, known.path(), ":", entry.line,
                    partial ? ": did not occur in this part of the search: "
                            : ": no longer occurs: ",
                    entry.signature.text, "\n");
  }
  if (known.learns()) {
    absl::StrAppend(&text, "Added ", Counted(learnt, "finding"), " to ",
                    known.path(), ".\n");
  }
  return text;
}

std::string FormatFailure(const Failure& failure,
                          const ReportOptions& options) {
  std::string text = absl::StrCat(DescribeFindings(failure), "\n\n",
                                  Wrap(DescribeExtent(failure)));
  for (const std::string& cause : DescribeCauses(failure.plan))
    text += Wrap(cause);
  absl::StrAppend(&text, Paint("Plan:", kBold, options.color), "\n",
                  Indent(FormatPlan(failure.plan)));
  if (!options.replay.empty()) {
    absl::StrAppend(&text, Paint("Replay:", kBold, options.color), "\n",
                    Indent(FormatReplay(failure.plan, options)));
  }
  return text;
}

std::function<void(const SearchProgress&)> ProgressPrinter() {
  const bool live = isatty(STDERR_FILENO) == 1;
  const absl::Duration period =
      live ? absl::Milliseconds(200) : absl::Seconds(10);
  return [live, period, due = absl::Now() + period,
          shown = false](const SearchProgress& progress) mutable {
    if (progress.phase.empty()) {
      if (shown && live) std::fputs("\r\033[K", stderr);
      return;
    }
    if (progress.found != nullptr) {
      absl::FPrintF(stderr, "%sfound: %s\n", live ? "\r\033[K" : "",
                    Headline(*progress.found));
    }
    if (absl::Now() < due) return;
    due = absl::Now() + period;
    shown = true;
    absl::FPrintF(
        stderr, "%s%s: %d%s, %s%s", live ? "\r\033[K" : "", progress.phase,
        progress.done,
        progress.total == 0 ? "" : absl::StrCat(" of ", progress.total),
        Counted(progress.failures, "distinct failure"), live ? "" : "\n");
  };
}

}  // namespace faultline::faults
