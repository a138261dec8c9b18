// A failed verb as an absl::Status.
#ifndef FAULTLINE_TRANSPORT_VERBS_VERB_STATUS_H_
#define FAULTLINE_TRANSPORT_VERBS_VERB_STATUS_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "verb.h"

namespace faultline {

// "ibv_destroy_qp failed with EBUSY (Device or resource busy): DETAIL", or OK
// if `error` is 0.
absl::Status VerbStatus(Verb verb, int error, absl::string_view detail = {});

// The errno behind a status from VerbStatus; 0 for any other.
int VerbErrno(const absl::Status& status);

// "CONTEXT: MESSAGE", with the same code and errno. OK stays OK.
absl::Status Annotate(const absl::Status& status, absl::string_view context);

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_VERB_STATUS_H_
