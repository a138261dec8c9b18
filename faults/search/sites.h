// Like sites, grouped and sampled, so that a long loop costs few cells.
#ifndef FAULTLINE_FAULTS_SEARCH_SITES_H_
#define FAULTLINE_FAULTS_SEARCH_SITES_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "faults/inject/fault_log.h"
#include "faults/plan/plan.h"
#include "faults/search/catalog.h"
#include "faults/search/options.h"

namespace faultline::faults {

// One occurrence in a SiteListing.
struct ListedSite {
  size_t group = 0;
  uint64_t nth = 0;
};

struct SiteSample {
  uint64_t nth = 0;
  uint64_t distance = 0;  // Sites between the start of the listing and it.
  int chain_length = 0;
  bool failed = false;  // An error completion, which cannot be corrupted.
  // For a call by a real thread: the latest step of each other in its process.
  std::vector<ListedSite> bystanders = {};
};

// The sites of one run that differ only in nth=. Calls are alike only if their
// stacks are, so that a loop is one site and a new caller is another.
struct LikeSites {
  Site site;  // With the longest chain of any of them.
  uint64_t occurrences = 0;
  uint64_t listed = 0;  // Those that a further fault could hit.
  // Of those: the first, the last, the second, and then others far apart.
  std::vector<SiteSample> samples;
  uint64_t last_nth = 0;  // Unlike sites may lie between them.
  std::string addresses = {};
};

struct SiteListing {
  std::vector<LikeSites> groups;  // In order of first appearance.
  // Equal for runs that pass through the same sites in the same order.
  uint64_t path = 0;
  bool too_many = false;  // The run had later sites, which are not here.
};

// Lists the sites that come after the first hit of a rule from index
// `first_fault` on (or all, if there is none), and that no rule has hit.
SiteListing ListSites(const FaultLog& log, size_t first_fault,
                      size_t samples_per_site);

// Like sites, over all the runs of a search.
struct SiteGroup {
  Site site;
  std::string text;  // "modify_qp host=client to=RTR".
  std::vector<Fault> faults;
  uint64_t occurrences = 0;     // The most in any one run.
  uint64_t last_nth = 0;        // The highest in any run.
  uint64_t without_faults = 0;  // The highest in the first run.
  std::string addresses;
  std::string call_site;  // Equal for the same code in another process.
};

// One fault at one site.
struct SiteFault {
  void AddTo(Plan& plan) const { AddFault(group->site, nth, *fault, plan); }

  const SiteGroup* group = nullptr;
  uint64_t nth = 0;
  const Fault* fault = nullptr;
};

// Groups, and their faults, stay where they are as more are added.
class SiteIndex {
 public:
  explicit SiteIndex(const SearchOptions& options) : options_(options) {}

  SiteGroup& Add(const LikeSites& like);
  const std::deque<SiteGroup>& groups() const { return groups_; }

 private:
  const SearchOptions& options_;
  std::deque<SiteGroup> groups_;
  std::map<std::string, SiteGroup*> by_key_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_SEARCH_SITES_H_
