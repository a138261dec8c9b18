// What `faultline doctor` says about a backend.
#ifndef FAULTLINE_TOOLS_CLI_DOCTOR_REPORT_H_
#define FAULTLINE_TOOLS_CLI_DOCTOR_REPORT_H_

#include <string>
#include <vector>

#include "transport/devices.h"

namespace faultline::cli {

struct DoctorReport {
  std::string text;
  // What would stop the transport. A bad port is none while another is good.
  std::vector<std::string> obstacles;
};

DoctorReport Diagnose(const Backend& backend, const NetworkOptions& options);

}  // namespace faultline::cli

#endif  // FAULTLINE_TOOLS_CLI_DOCTOR_REPORT_H_
