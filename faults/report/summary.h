// Sentences that the terminal and the page both use.
#ifndef FAULTLINE_FAULTS_REPORT_SUMMARY_H_
#define FAULTLINE_FAULTS_REPORT_SUMMARY_H_

#include <string>

#include "faults/search/result.h"

namespace faultline::faults {

// How many cells ran, of how many there could have been.
std::string DescribeSampling(const SearchResult& result);

// "call error 120, packet 31"; empty if no fault fired.
std::string DescribeFired(const SearchResult& result);

// The first few in full, and a count of the rest. No final newline.
std::string DescribeFindings(const Failure& failure);

// How many cells fail so, and whether the plan can be trusted to do it again.
std::string DescribeExtent(const Failure& failure);

// Whether it acts on a port, device or host, and the site only gives the time.
bool IsWorldFault(FaultKind kind);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_REPORT_SUMMARY_H_
