// Sentences that the terminal and the page both use.
#ifndef FAULTLINE_FAULTS_REPORT_SUMMARY_H_
#define FAULTLINE_FAULTS_REPORT_SUMMARY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "faults/report/report.h"
#include "faults/search/result.h"

namespace faultline::faults {

// How many cells ran, of how many there could have been.
std::string DescribeSampling(const SearchResult& result);

// "call error 120, packet 31"; empty if no fault fired.
std::string DescribeFired(const SearchResult& result);

// "Failed 31 of 40 call sites (77%)."; empty if there were none.
std::string DescribeCallSites(const SearchResult& result);

// "crash in KeyOf at store.c:7: store (process 1 of host0) died from SIGSEGV".
std::string Headline(const sim::Finding& finding);

// For each of its failed calls and completions, where that comes from; or that
// only a misbehaving driver gives it.
std::vector<std::string> DescribeCauses(const Plan& plan);

struct KnownCount {
  const KnownFindings::Entry* entry;
  uint64_t cells;  // In this search.
};
std::vector<KnownCount> KnownCountsOf(const SearchResult& result,
                                      const ReportOptions& options);

// The first in full, and a line for each other kind. No final newline.
std::string DescribeFindings(const Failure& failure);

// How many cells fail so, and whether the plan can be trusted to do it again.
std::string DescribeExtent(const Failure& failure);

// Whether it acts on a port, device or host, and the site only gives the time.
bool IsWorldFault(FaultKind kind);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_REPORT_SUMMARY_H_
