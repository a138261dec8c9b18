// Turns choices into a workload.
#ifndef FAULTLINE_TESTS_WORKLOADS_GENERATOR_H_
#define FAULTLINE_TESTS_WORKLOADS_GENERATOR_H_

#include "tests/workloads/choices.h"
#include "tests/workloads/features.h"
#include "tests/workloads/workload.h"

namespace faultline::workloads {

Workload Generate(Choices& choices, Nic nic);

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_GENERATOR_H_
