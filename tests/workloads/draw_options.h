// Legal options for a context, from choices.
#ifndef FAULTLINE_TESTS_WORKLOADS_DRAW_OPTIONS_H_
#define FAULTLINE_TESTS_WORKLOADS_DRAW_OPTIONS_H_

#include <vector>

#include "tests/workloads/choices.h"
#include "tests/workloads/features.h"
#include "transport/transport.h"

namespace faultline::workloads {

// Which purposes share a lane, and with which kind of receives. Hosts that have
// the same layout keep their lanes; others fall back to one.
std::vector<LaneOptions> DrawLayout(Choices& choices, const Features& features);

ContextOptions DrawOptions(Choices& choices, const Features& features,
                           std::vector<LaneOptions> layout);

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_DRAW_OPTIONS_H_
