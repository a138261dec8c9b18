// What `faultline doctor` says about the installed rdma-core.
#ifndef FAULTLINE_TOOLS_CLI_DOCTOR_LIBRARIES_H_
#define FAULTLINE_TOOLS_CLI_DOCTOR_LIBRARIES_H_

#include "tools/cli/doctor_report.h"

namespace faultline::cli {

// Names the libibverbs that this process loads, any provider library that is
// from another release, and any version that `faultline run` lacks. None of
// these is an obstacle: the transport may need neither.
void DiagnoseLibraries(DoctorReport& report);

}  // namespace faultline::cli

#endif  // FAULTLINE_TOOLS_CLI_DOCTOR_LIBRARIES_H_
