// The kinds of verbs object, and the C types of their handles.
#ifndef FAULTLINE_TRANSPORT_VERBS_HANDLE_KIND_H_
#define FAULTLINE_TRANSPORT_VERBS_HANDLE_KIND_H_

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"

namespace faultline::internal {

// An object is always of a later kind than those that it holds.
enum class HandleKind : uint8_t {
  kNone,
  kContext,
  kPd,
  kChannel,
  kCq,
  kMr,
  kSrq,
  kAh,
  kQp,
  kMw,
};
inline constexpr size_t kHandleKinds = 10;

inline constexpr std::array<absl::string_view, kHandleKinds> kKindNames = {
    "", "context", "pd", "channel", "cq", "mr", "srq", "ah", "qp", "mw"};

// "qp", as in object names and field keys.
constexpr absl::string_view KindName(HandleKind kind) {
  return kKindNames[static_cast<size_t>(kind)];
}

template <typename T>
inline constexpr HandleKind kKindOf = HandleKind::kNone;
#define FAULTLINE_KIND(Type, kind) \
  template <>                      \
  inline constexpr HandleKind kKindOf<Type*> = HandleKind::kind
FAULTLINE_KIND(ibv_context, kContext);
FAULTLINE_KIND(ibv_pd, kPd);
FAULTLINE_KIND(ibv_comp_channel, kChannel);
FAULTLINE_KIND(ibv_cq, kCq);
FAULTLINE_KIND(ibv_cq_ex, kCq);
FAULTLINE_KIND(ibv_mr, kMr);
FAULTLINE_KIND(ibv_srq, kSrq);
FAULTLINE_KIND(ibv_ah, kAh);
FAULTLINE_KIND(ibv_qp, kQp);
FAULTLINE_KIND(ibv_mw, kMw);
#undef FAULTLINE_KIND

template <typename T>
inline constexpr bool kIsHandle = kKindOf<T> != HandleKind::kNone;

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_HANDLE_KIND_H_
