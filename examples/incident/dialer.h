// Plain verbs code with a teardown bug, for docs/incident.md.
#ifndef FAULTLINE_EXAMPLES_INCIDENT_DIALER_H_
#define FAULTLINE_EXAMPLES_INCIDENT_DIALER_H_

#include <string>
#include <vector>

#include "faultline/transport/verbs/verbs.h"

// Opens the first device, takes a QP to RTR towards each IPv4 address, and
// shuts down. A peer that cannot be reached is skipped. Returns how many were
// reached. Aborts if a destroy fails at shutdown, as many services do.
int DialAll(faultline::Verbs& verbs, const std::vector<std::string>& peers);

#endif  // FAULTLINE_EXAMPLES_INCIDENT_DIALER_H_
