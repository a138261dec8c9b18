// The fields that log formats are made of. All text is in lower case.
//
//   {verb}            ibv_reg_mr, reg_mr or rdma_connect
//   {prose}           words for a verb: "create completion queue"
//   {action}          either of those
//   {cm_prose}        words for an rdma_* call that suit a socket too: "accept"
//   {status}          a completion's status: number, name or libibverbs' text
//   {status_name}     only its name
//   {vendor}          a vendor error in decimal, unless it starts with 0x
//   {vendor_hex}      the same in hexadecimal
//   {vendor_either}   the same in the radix that suits the status
//   {syndrome} {cqe}  mlx5's own status code; the end of its raw completion
//   {misread_syndrome}  the kernel's words for the status with that number
//   {command} {command_status}   mlx5 firmware's words for a verb and an errno
//   {errno} {returned}   an errno's number, perhaps negated; a call's result
//   {negated_errno} {errno_name} {queue} {opcode} {state} {state_number}
//   {event} {cm_event} {cm_event_due} {cm_status} {reject_reason}
//   {sends_done} {receives_done}   how many completed before the failure
//   {count} {hex}     a number that does not matter
#ifndef FAULTLINE_FAULTS_LOGS_FIELDS_H_
#define FAULTLINE_FAULTS_LOGS_FIELDS_H_

#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "faults/logs/logged_failure.h"

namespace faultline::faults {

struct LogField {
  absl::string_view name;
  std::string shape;  // A LogPattern that has no field of its own.
  // Gets what `shape` matched, and returns false if that is no valid value.
  bool (*read)(absl::string_view text, LoggedFailure& failure);
};

absl::Span<const LogField> LogFields();

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_FIELDS_H_
