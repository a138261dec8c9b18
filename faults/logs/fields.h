// The fields that log formats are made of. All text is in lower case.
//
//   {verb}            ibv_reg_mr, reg_mr or rdma_connect
//   {prose}           words for a verb: "create completion queue"
//   {action}          either of those
//   {status}          a completion's status: number, name or libibverbs' text
//   {vendor}          a vendor error in decimal, unless it starts with 0x
//   {vendor_hex}      the same in hexadecimal
//   {vendor_either}   the same in the radix that suits the status
//   {syndrome} {cqe}  mlx5's own status code; the end of its raw completion
//   {command} {command_status}   mlx5 firmware's words for a verb and an errno
//   {queue} {opcode} {state} {state_number} {event} {cm_event}
//   {sends_done} {receives_done}   how many completed before the failure
//   {count} {hex}     a number that does not matter
#ifndef FAULTLINE_FAULTS_LOGS_FIELDS_H_
#define FAULTLINE_FAULTS_LOGS_FIELDS_H_

#include "absl/strings/string_view.h"
#include "faults/logs/clue.h"

namespace faultline::faults {

// Reads a field off the front of `text` into `clue`; false if it is not there.
bool ReadField(absl::string_view name, absl::string_view& text, Clue& clue);

// Looks anywhere in `text` for an errno: its name, its text, or a number that
// is labelled as one. False if there is none.
bool FindErrno(absl::string_view text, Clue& clue);

// Whether `status` has a text too common to be believed out of context.
bool HasVagueText(int status);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_FIELDS_H_
