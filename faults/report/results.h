// A search's result, for programs. docs/ci.md describes both forms.
#ifndef FAULTLINE_FAULTS_REPORT_RESULTS_H_
#define FAULTLINE_FAULTS_REPORT_RESULTS_H_

#include <string>

#include "faults/report/report.h"
#include "faults/search/result.h"

namespace faultline::faults {

std::string FormatJson(const SearchResult& result,
                       const ReportOptions& options);
std::string FormatJunit(const SearchResult& result,
                        const ReportOptions& options);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_REPORT_RESULTS_H_
