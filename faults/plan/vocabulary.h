// The nouns of the plan language, and the words and numbers that its values are
// written in. Its other two tables are actions.h and selectors.h.
#ifndef FAULTLINE_FAULTS_PLAN_VOCABULARY_H_
#define FAULTLINE_FAULTS_PLAN_VOCABULARY_H_

#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "faults/plan/plan.h"
#include "transport/verbs/names.h"

namespace faultline::faults {

extern const NameTable kNounNames;     // Not kVerb or kCmCall.
extern const NameTable kWcFieldNames;  // The value is a WcField.
extern const NameTable kQueueNames;    // kSendQueue and kRecvQueue

// How a number is written: by one of `names`, or as itself if it is in range.
struct NumberSyntax {
  bool Allows(int64_t number) const;

  absl::string_view what = {};  // For messages: "QP state".
  const NameTable* names = nullptr;
  int64_t least = 0;
  int64_t most = -1;
  bool hex = false;  // It is printed so.
};

// The values of kind=.
absl::Span<const absl::string_view> KindsOf(Noun noun);

inline constexpr absl::string_view kUnsignaled = "unsignaled";
// The kind= of a cm_event that librdmacm waits for inside a call.
inline constexpr absl::string_view kSynchronous = "synchronous";

std::vector<absl::string_view> NamesIn(const NameTable& table);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_PLAN_VOCABULARY_H_
