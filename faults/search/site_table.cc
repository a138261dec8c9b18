#include "faults/search/site_table.h"

#include <algorithm>
#include <utility>

#include "faults/plan/format.h"
#include "stacks/call_stack.h"

namespace faultline::faults {
namespace {

void MergeCells(const std::map<std::string, FaultCounts>& from,
                std::map<std::string, FaultCounts>& into) {
  for (const auto& [label, fault] : from) {
    FaultCounts& sum = into[label];
    sum.kind = fault.kind;
    sum.counts += fault.counts;
    sum.failures.insert(sum.failures.end(), fault.failures.begin(),
                        fault.failures.end());
  }
}

}  // namespace

void SiteTable::Record(const SiteFault& site_fault, const CellResult& cell,
                       Phase phase) {
  Tried& tried = tried_[site_fault.group];
  FaultCounts& fault = (tried.row.*phase)[site_fault.fault->label];
  fault.kind = site_fault.fault->kind;
  fault.counts.Add(cell.outcome);
  if (cell.outcome == CellOutcome::kFinding) {
    fault.failures.push_back(cell.failure);
  }
  tried.occurrences.insert(site_fault.nth);
  tried.call_failed |= fault.kind == FaultKind::kCallError &&
                       cell.outcome != CellOutcome::kNotReached;
}

void SiteTable::Finish(const SiteIndex& index, SearchResult& result) && {
  std::map<std::pair<std::string, std::string>, size_t> rows;
  // A completion is a site at several stages, and each sees every one.
  std::map<std::pair<size_t, FaultStage>, std::pair<uint64_t, uint64_t>> sums;
  std::map<std::string, size_t> call_sites;
  for (const SiteGroup& group : index.groups()) {
    if (group.faults.empty()) continue;
    const std::vector<stacks::Frame> frames =
        stacks::Symbolize(group.addresses).frames;
    const std::string place = frames.empty() ? "" : frames[0].ToString();
    const std::string where = FormatWhere(group.site.rule.where);
    const auto [entry, is_new] =
        rows.try_emplace({group.text, place}, result.rows.size());
    if (is_new) {
      result.rows.push_back({.site = group.text,
                             .where = where,
                             .only_after_fault = true,
                             .place = place});
    }
    SiteRow& row = result.rows[entry->second];
    const Tried& tried = tried_[&group];
    MergeCells(tried.row.singles, row.singles);
    MergeCells(tried.row.pairs, row.pairs);
    auto& [occurrences, aimed_at] = sums[{entry->second, group.site.stage}];
    row.occurrences =
        std::max(row.occurrences, occurrences += group.occurrences);
    row.tried = std::max(row.tried, aimed_at += tried.occurrences.size());
    if (group.without_faults != 0) row.only_after_fault = false;

    if (std::ranges::count(group.faults, FaultKind::kCallError, &Fault::kind) ==
        0) {
      continue;
    }
    const auto [site, is_new_site] =
        call_sites.try_emplace(group.call_site, result.call_sites.size());
    if (is_new_site) result.call_sites.push_back({where, frames});
    result.call_sites[site->second].failed |= tried.call_failed;
  }
}

}  // namespace faultline::faults
