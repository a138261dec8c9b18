// The phrases that stories, plans' comments and pages share.
#ifndef FAULTLINE_FAULTS_TRACE_WORDING_H_
#define FAULTLINE_FAULTS_TRACE_WORDING_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "faults/trace/recording.h"

namespace faultline::faults {

// "1.250ms".
std::string TimeText(int64_t time_ns);
// Without the control characters that could drive a terminal; newlines stay.
std::string Printable(absl::string_view text);

// "call 41", or "operation 7" on the data path.
std::string PlaceOf(const RecordedCall& call);
// "modify_qp(qp1, RTR)".
std::string CallText(const RecordedCall& call);
// "destroy_cq(cq1) got EBUSY at call 98".
std::string OutcomeText(const RecordedCall& call);

// "qp3, made at call 41, is alive: its destroy failed at call 97".
std::string WhyAlive(const RecordedObject& object, const TraceLine& when);
// Why `call` went wrong, from the lifetimes of objects; empty if they do not
// say.
std::string ExplainByLifetimes(const RecordedCall& call);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_WORDING_H_
