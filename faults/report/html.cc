// The report as one page, with no script and nothing to fetch.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "faults/plan/errnos.h"
#include "faults/plan/format.h"
#include "faults/report/report.h"
#include "faults/report/summary.h"
#include "faults/report/text.h"
#include "faults/search/signature.h"
#include "stacks/call_stack.h"
#include "stacks/source.h"
#include "transport/verbs/verb.h"

namespace faultline::faults {
namespace {

constexpr absl::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --text: #1c2128; --page: #fff; --dim: #59636e;
  --line: #d8dee4; --box: #f6f8fa; --recovered: #b7e4c7; --clean: #cfe2ff;
  --finding: #c62828; --unreached: #e6e6e6; }
@media (prefers-color-scheme: dark) { :root { --text: #e6edf3; --page: #0d1117;
  --dim: #9198a1; --line: #30363d; --box: #161b22; --recovered: #1b5e3a;
  --clean: #1f4277; --unreached: #33373d; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--text);
  background: var(--page); max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid var(--line); }
h3 { font-size: 1rem; margin: 1.4rem 0 .4rem; }
p { margin: .5rem 0; } small, .note { color: var(--dim); }
code, pre, table { font: 13px/1.4 ui-monospace, monospace; }
pre { background: var(--box); padding: .6rem .8rem; margin: .4rem 0;
  white-space: pre-wrap; overflow-wrap: anywhere; }
pre.source { white-space: pre; overflow-x: auto; }
pre.source mark { background: var(--clean); color: inherit; display: inline-block;
  min-width: 100%; }
section { border-left: 4px solid var(--finding); padding-left: 1rem; }
.key span { display: inline-block; padding: .3rem .7rem; margin: 0 .3rem .3rem 0; }
.grid { overflow-x: auto; } table { border-collapse: collapse; }
th { font-weight: normal; white-space: nowrap; text-align: left; }
thead th { vertical-align: bottom; padding: .3rem; }
thead th span { writing-mode: vertical-rl; transform: rotate(180deg); }
tbody th { padding-right: 1rem; } tbody tr:hover th { background: var(--box); }
td { min-width: 1.9rem; text-align: center; border: 1px solid var(--line); }
td.count { border: 0; color: var(--dim); padding: 0 .6rem; white-space: nowrap; }
td a { color: inherit; display: block; }
.recovered { background: var(--recovered); } .clean { background: var(--clean); }
.mixed { background: linear-gradient(135deg, var(--recovered) 50%, var(--clean) 50%); }
.finding { background: var(--finding); color: #fff; font-weight: bold; }
.known { color: var(--finding); font-weight: bold; }
.unreached { background: var(--unreached); }
</style>
)";

constexpr int kSourceLinesAround = 4;

using Faults = std::map<std::string, FaultCounts>;
using Phase = Faults SiteRow::*;

// Faults that share a table, because they strike the same kinds of site.
enum class Table : uint8_t { kCalls, kCompletions, kMessages, kWorld };

constexpr std::pair<Table, absl::string_view> kTables[] = {
    {Table::kCalls, "Calls and fault points"},
    {Table::kCompletions, "Completions"},
    {Table::kMessages, "Packets, events and bootstrap"},
    {Table::kWorld, "Ports, devices and hosts, just before each step"}};

Table TableOf(FaultKind kind) {
  if (IsWorldFault(kind)) return Table::kWorld;
  if (kind <= FaultKind::kCallIgnored || kind == FaultKind::kPoint) {
    return Table::kCalls;
  }
  return kind <= FaultKind::kCompletionDelay ? Table::kCompletions
                                             : Table::kMessages;
}

absl::string_view ClassOf(const OutcomeCounts& counts) {
  if (counts.findings != 0) return "finding";
  if (counts.known != 0) return "known";
  if (counts.recovered != 0) {
    return counts.failed_cleanly != 0 ? "mixed" : "recovered";
  }
  return counts.failed_cleanly != 0 ? "clean" : "unreached";
}

std::string CellHtml(absl::string_view label, const FaultCounts& fault) {
  const OutcomeCounts& counts = fault.counts;
  const std::string content =
      fault.failures.empty()
          ? absl::StrCat(counts.total())
          : absl::StrFormat("<a href=\"#failure%1$d\">#%1$d</a>",
                            fault.failures.front() + 1);
  return absl::StrFormat(
      "<td class=\"%s\" title=\"%s: %d recovered, %d failed cleanly, %d with a "
      "finding, %d with a known one, %d not reached\">%s</td>",
      ClassOf(counts), EscapeHtml(label), counts.recovered,
      counts.failed_cleanly, counts.findings, counts.known, counts.not_reached,
      content);
}

// Empty if no cell belongs in it.
std::string TableHtml(const SearchResult& result, Phase phase, Table table) {
  std::set<std::pair<FaultKind, std::string>> columns;
  std::vector<const SiteRow*> rows;
  for (const SiteRow& row : result.rows) {
    for (const auto& [label, fault] : row.*phase) {
      if (TableOf(fault.kind) != table) continue;
      columns.emplace(fault.kind, label);
      if (rows.empty() || rows.back() != &row) rows.push_back(&row);
    }
  }
  if (rows.empty()) return "";
  std::string html = "<div class=\"grid\"><table><thead><tr><th>site<th>tried";
  for (const auto& [kind, label] : columns) {
    absl::StrAppend(&html, "<th><span>", EscapeHtml(label), "</span>");
  }
  html += "</thead><tbody>\n";
  for (const SiteRow* row : rows) {
    absl::StrAppend(&html, "<tr><th scope=\"row\">", EscapeHtml(row->site),
                    row->only_after_fault ? " *" : "", " <small>",
                    EscapeHtml(row->place), "</small><td class=\"count\">",
                    row->tried, " of ", row->occurrences, "</td>");
    for (const auto& [kind, label] : columns) {
      const auto fault = (row->*phase).find(label);
      html += fault == (row->*phase).end() || fault->second.kind != kind
                  ? "<td></td>"
                  : CellHtml(label, fault->second);
    }
    html += "\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string PhaseHtml(const SearchResult& result, Phase phase,
                      absl::string_view heading, absl::string_view note) {
  std::string html;
  for (const auto& [table, name] : kTables) {
    const std::string grid = TableHtml(result, phase, table);
    if (!grid.empty()) absl::StrAppend(&html, "<h3>", name, "</h3>\n", grid);
  }
  if (html.empty()) return "";
  return absl::StrCat("<h2>", heading, "</h2>\n<p class=\"note\">", note,
                      "</p>\n", html);
}

// The lines around the first frame of each of its stacks.
std::string SourceHtml(const sim::Finding& finding) {
  std::string html;
  for (const sim::FindingStack& stack : finding.stacks) {
    const auto frames = stacks::Symbolize(stack.addresses).frames;
    if (frames.empty()) continue;
    const int line = frames[0].line;
    const std::vector<std::string>& source =
        stacks::SourceLines(frames[0].file);
    if (line < 1 || line > std::ssize(source)) continue;
    absl::StrAppend(&html, "<small>", EscapeHtml(stack.title), " <code>",
                    EscapeHtml(frames[0].Place()),
                    "</code></small><pre class=\"source\">");
    for (int at = std::max(1, line - kSourceLinesAround);
         at <= std::min<int64_t>(std::ssize(source), line + kSourceLinesAround);
         ++at) {
      absl::StrAppendFormat(&html, "%s%5d  %s%s\n", at == line ? "<mark>" : "",
                            at, EscapeHtml(source[at - 1]),
                            at == line ? "</mark>" : "");
    }
    html += "</pre>\n";
  }
  return html;
}

std::string FailuresHtml(const SearchResult& result,
                         const ReportOptions& options,
                         const std::vector<std::string>& timelines) {
  if (result.failures.empty()) return "";
  std::string html = "<h2>Failures</h2>\n";
  for (size_t i = 0; i < result.failures.size(); ++i) {
    const Failure& failure = result.failures[i];
    const sim::Finding& finding = failure.findings.front();
    const std::optional<stacks::Frame> place = PlaceOf(finding);
    const bool has_timeline = i < timelines.size() && !timelines[i].empty();
    absl::StrAppendFormat(
        &html,
        "<section id=\"failure%1$d\"><h3>#%1$d %2$s%3$s</h3><p>%4$s "
        "%5$s%6$s</p>\n"
        "<pre>%7$s</pre>\n%8$s<small>Plan</small><pre>%9$s</pre>\n",
        i + 1, sim::FindingKindName(finding.kind),
        place ? " in " + EscapeHtml(place->ToString()) : "",
        DescribeExtent(failure),
        EscapeHtml(absl::StrJoin(DescribeCauses(failure.plan), " ")),
        has_timeline ? absl::StrCat(" <a href=\"", EscapeHtml(timelines[i]),
                                    "\">Timeline</a>")
                     : "",
        EscapeHtml(DescribeFindings(failure)), SourceHtml(finding),
        EscapeHtml(FormatPlan(failure.plan)));
    if (!options.replay.empty()) {
      absl::StrAppend(&html, "<small>Replay</small><pre>",
                      EscapeHtml(FormatReplay(failure.plan, options)),
                      "</pre>");
    }
    html += "</section>\n";
  }
  return html;
}

std::string KnownHtml(const SearchResult& result,
                      const ReportOptions& options) {
  std::string items;
  for (const auto& [entry, cells] : KnownCountsOf(result, options)) {
    absl::StrAppend(
        &items, "<li><code>", EscapeHtml(entry->signature.text),
        "</code>: ", cells == 0 ? "did not occur" : Counted(cells, "cell"));
  }
  return items.empty() ? ""
                       : "<h2>Known findings</h2>\n<ul>" + items + "</ul>\n";
}

bool AnyFaultFired(const SiteRow& row) {
  for (const Faults* faults : {&row.singles, &row.pairs}) {
    for (const auto& [label, fault] : *faults) {
      if (fault.counts.total() > fault.counts.not_reached) return true;
    }
  }
  return false;
}

std::string UnreachedHtml(const SearchResult& result) {
  std::string sites;
  std::set<absl::string_view> seen;
  for (const SiteRow& row : result.rows) {
    seen.insert(row.where);
    if (AnyFaultFired(row)) continue;
    absl::StrAppend(&sites, "<li><code>", EscapeHtml(row.site), "</code> ",
                    EscapeHtml(row.place),
                    row.only_after_fault ? " (only after a fault)" : "");
  }
  std::vector<absl::string_view> verbs;
  for (const VerbInfo& info : kAllVerbs) {
    if (info.verb == info.family && !ErrnosOf(info.verb).empty() &&
        !seen.contains(info.name)) {
      verbs.push_back(info.name);
    }
  }
  return absl::StrCat(
      "<h2>Never reached</h2>\n",
      sites.empty() ? "<p>A fault fired at every site that was seen.</p>"
                    : absl::StrCat("<p>Sites at which no single fault or pair "
                                   "fired:</p><ul>",
                                   sites, "</ul>"),
      "\n<p>Verbs that can fail, but were no site for single faults and pairs: "
      "<code>",
      verbs.empty() ? "none" : absl::StrJoin(verbs, ", "), "</code>.</p>\n");
}

std::string SummaryHtml(const SearchResult& result) {
  const OutcomeCounts total = result.total();
  std::string html = absl::StrFormat(
      "<p class=\"key\"><span class=\"recovered\">%d recovered</span>"
      "<span class=\"clean\">%d failed cleanly</span>"
      "<span class=\"%s\">%d with a finding, %s</span>"
      "<span class=\"unreached\">%d not reached</span></p>\n<p>%s %s</p>\n",
      total.recovered, total.failed_cleanly,
      result.failures.empty() ? "" : "finding", total.findings,
      Counted(result.failures.size(), "distinct failure"), total.not_reached,
      DescribeSampling(result), DescribeCallSites(result));
  if (const std::string fired = DescribeFired(result); !fired.empty()) {
    absl::StrAppend(&html, "<p class=\"note\">Faults fired: ", fired,
                    ".</p>\n");
  }
  return html;
}

}  // namespace

std::string FormatHtml(const SearchResult& result, const ReportOptions& options,
                       const std::vector<std::string>& timelines) {
  const std::string title =
      EscapeHtml(options.title.empty() ? "Fault matrix" : options.title);
  return absl::StrCat(
      kHead, "<title>", title, "</title></head><body>\n<h1>", title, "</h1>\n",
      SummaryHtml(result), FailuresHtml(result, options, timelines),
      KnownHtml(result, options),
      PhaseHtml(result, &SiteRow::singles, "Single faults",
                "A row holds every occurrence of one site. A square gives its "
                "number of cells, "
                "or the failure that they found. A square of two colours holds "
                "both outcomes."),
      PhaseHtml(result, &SiteRow::pairs, "Pairs",
                "By their second fault. * marks a site that only a fault leads "
                "to."),
      UnreachedHtml(result), "</body></html>\n");
}

}  // namespace faultline::faults
