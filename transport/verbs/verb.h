// Verbs as values: their names, and how each reports a failure.
#ifndef FAULTLINE_TRANSPORT_VERBS_VERB_H_
#define FAULTLINE_TRANSPORT_VERBS_VERB_H_

#ifndef FAULTLINE_NO_VERBS_HEADER  // See ../platform/backend.h.
#include <infiniband/verbs.h>
#endif

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "absl/strings/string_view.h"
#include "verb_list.h"

namespace faultline {

enum class Verb : uint8_t {
#define FAULTLINE_ENUMERATE(Method, ...) k##Method,
  FAULTLINE_VERB_LIST(FAULTLINE_ENUMERATE)
#undef FAULTLINE_ENUMERATE
};

enum class FailureConvention : uint8_t {
  kNever,      // Cannot report a failure.
  kErrno,      // Returns the errno.
  kNegative,   // Returns the negated errno.
  kMinusOne,   // Returns -1 and sets errno.
  kNull,       // Returns null and sets errno.
  kReregCode,  // Returns an ibv_rereg_mr_err_code and sets errno.
};

struct VerbInfo {
  Verb verb;
  absl::string_view name;  // Without "ibv_".
  Verb family;             // kRegMr for kRegMrIova2; otherwise `verb` itself.
  FailureConvention convention;
};

inline constexpr std::array kAllVerbs = {
#define FAULTLINE_DESCRIBE(Method, name, family, convention, ...) \
  VerbInfo{Verb::k##Method, #name, Verb::k##family,               \
           FailureConvention::convention},
    FAULTLINE_VERB_LIST(FAULTLINE_DESCRIBE)
#undef FAULTLINE_DESCRIBE
};

constexpr const VerbInfo& InfoOf(Verb verb) {
  return kAllVerbs[static_cast<size_t>(verb)];
}

// What `verb` returns when it fails with `error`. Sets errno only where the
// convention does.
template <typename Result>
Result FailedResult(Verb verb, int error) {
  if constexpr (std::is_pointer_v<Result>) {
    errno = error;
    return nullptr;
  } else if constexpr (!std::is_void_v<Result>) {
    switch (InfoOf(verb).convention) {
      case FailureConvention::kErrno:
        return static_cast<Result>(error);
      case FailureConvention::kNegative:
        return static_cast<Result>(-error);
      case FailureConvention::kMinusOne:
      case FailureConvention::kReregCode:  // IBV_REREG_MR_ERR_INPUT
        errno = error;
        return static_cast<Result>(-1);
      default:
        return Result{};
    }
  }
}

// The errno of a call that has just returned `result`, or 0 if it succeeded.
// Providers do not all keep to the man pages, so a positive code, a negated
// code and -1 with errno are each understood; a failure that names no errno is
// EIO. An empty StartPoll is no failure.
template <typename Result>
int ErrnoOf(Verb verb, Result result) {
  const FailureConvention convention = InfoOf(verb).convention;
  const auto from_errno = [] { return errno > 0 ? errno : EIO; };
  if constexpr (std::is_pointer_v<Result>) {
    return result == nullptr ? from_errno() : 0;
  } else {
    const auto code = static_cast<int>(result);
    if (code == 0 || convention == FailureConvention::kNever) return 0;
    if (code == -1 || convention == FailureConvention::kReregCode) {
      return from_errno();
    }
    if (code < 0) return -code;
    if (verb == Verb::kStartPoll && code == ENOENT) return 0;
    return convention == FailureConvention::kNegative ? 0 : code;
  }
}

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_VERB_H_
