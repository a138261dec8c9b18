#include "transport/verbs/verb_status.h"

#include <string>
#include <system_error>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"

namespace faultline {

static_assert(IBV_REREG_MR_ERR_INPUT == -1, "FailedResult relies on it");
namespace {

constexpr absl::string_view kErrnoPayload = "faultline/errno";

}  // namespace

absl::Status VerbStatus(Verb verb, int error, absl::string_view detail) {
  if (error == 0) return absl::OkStatus();
  absl::Status status(absl::ErrnoToStatusCode(error),
                      absl::StrCat("ibv_", InfoOf(verb).name, " failed with ",
                                   kErrnoNames.Name(error), " (",
                                   std::generic_category().message(error), ")",
                                   detail.empty() ? "" : ": ", detail));
  // Not from a std::string: g++ and clang name that constructor differently.
  status.SetPayload(kErrnoPayload, absl::Cord(absl::AlphaNum(error).Piece()));
  return status;
}

int VerbErrno(const absl::Status& status) {
  const auto payload = status.GetPayload(kErrnoPayload);
  int error = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &error) ? error : 0;
}

absl::Status Annotate(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(),
                         absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload([&](absl::string_view type, const absl::Cord& payload) {
    annotated.SetPayload(type, payload);
  });
  return annotated;
}

}  // namespace faultline
