// Fault plans, and the table that injects them over any backend. It needs no
// simulator, so a staging build can link it and run on hardware.
#ifndef FAULTLINE_FAULTS_FAULTS_H_
#define FAULTLINE_FAULTS_FAULTS_H_

#include "faults/inject/fault_log.h"        // IWYU pragma: export
#include "faults/inject/injecting_verbs.h"  // IWYU pragma: export
#include "faults/inject/injector.h"         // IWYU pragma: export
#include "faults/plan/format.h"             // IWYU pragma: export
#include "faults/plan/parse.h"              // IWYU pragma: export
#include "faults/plan/plan.h"               // IWYU pragma: export

#endif  // FAULTLINE_FAULTS_FAULTS_H_
