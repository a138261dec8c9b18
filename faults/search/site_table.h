// Adds up what the faults at each site came to.
#ifndef FAULTLINE_FAULTS_SEARCH_SITE_TABLE_H_
#define FAULTLINE_FAULTS_SEARCH_SITE_TABLE_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "faults/search/cell_result.h"
#include "faults/search/result.h"
#include "faults/search/sites.h"

namespace faultline::faults {

class SiteTable {
 public:
  using Phase = std::map<std::string, FaultCounts> SiteRow::*;

  void Record(const SiteFault& site_fault, const CellResult& cell, Phase phase);

  // Fills in the rows and the call sites, in the order of `index`.
  void Finish(const SiteIndex& index, SearchResult& result) &&;

 private:
  struct Tried {
    SiteRow row;  // Only its cells.
    std::set<uint64_t> occurrences;
    bool call_failed = false;
  };

  std::map<const SiteGroup*, Tried> tried_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SITE_TABLE_H_
