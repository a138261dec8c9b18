// A measurement of our own transport. Both ends spin, as the other tools do.
#ifndef FAULTLINE_TOOLS_PERF_TRANSPORT_CASE_H_
#define FAULTLINE_TOOLS_PERF_TRANSPORT_CASE_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tools/perf/perf_case.h"
#include "transport/transport.h"

namespace faultline::perf {

// The client's part, and the server's. The server checks the bytes that it is
// left with. An error closes the context.
absl::StatusOr<double> LeadCase(Context& context, Endpoint peer,
                                const PerfCase& measurement);
absl::Status FollowCase(Context& context, Endpoint peer,
                        const PerfCase& measurement);

}  // namespace faultline::perf

#endif  // FAULTLINE_TOOLS_PERF_TRANSPORT_CASE_H_
