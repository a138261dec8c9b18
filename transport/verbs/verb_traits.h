// What the layers of the table and the plan language know about each verb. All
// of it comes from the verb's row in verb_list.h.
#ifndef FAULTLINE_TRANSPORT_VERBS_VERB_TRAITS_H_
#define FAULTLINE_TRANSPORT_VERBS_VERB_TRAITS_H_

#include <infiniband/verbs.h>

#include <array>
#include <bitset>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "absl/strings/string_view.h"
#include "transport/verbs/handle_kind.h"
#include "transport/verbs/verb.h"
#include "transport/verbs/verb_list.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

// A bit for each verb, at its value.
using VerbSet = std::bitset<kAllVerbs.size()>;

enum class VerbRole : uint8_t {
  kCreate,    // Returns a new object.
  kDestroy,   // Ends the life of its only argument.
  kModify,    // Changes an object for good, so that a replay must repeat it.
  kQuery,     // Hands something back, so cannot succeed by doing nothing.
  kDataPath,  // Is called for each operation, not for each connection.
  kOther,
};

// The names in a list of arguments, such as "(cq, cqe)", one by one.
class ArgumentNames {
 public:
  constexpr explicit ArgumentNames(std::string_view list) : rest_(list) {}

  // Empty after the last.
  constexpr absl::string_view Next() {
    constexpr std::string_view kPunctuation = "(, )";
    const size_t start = rest_.find_first_not_of(kPunctuation);
    if (start == std::string_view::npos) return {};
    const size_t end = rest_.find_first_of(kPunctuation, start);
    const absl::string_view name(rest_.data() + start, end - start);
    rest_.remove_prefix(end);
    return name;
  }

 private:
  std::string_view rest_;  // abseil's cannot be searched at compile time.
};

struct VerbTraits {
  constexpr bool TakesOrMakes(HandleKind kind) const {
    return (kinds >> static_cast<int>(kind) & 1) != 0;
  }

  VerbRole role;
  HandleKind makes;
  uint32_t kinds;   // Bit N: it takes or returns a handle of HandleKind N.
  bool has_device;  // It takes a device, or an object of one.
  bool has_bad_wr;  // It posts a chain that can stop half way.
  int port_index;   // Of its argument `port`; -1 if it has none.
};

template <typename T, typename... Choices>
inline constexpr bool kIsOneOf =
    std::disjunction_v<std::is_same<T, Choices>...>;

template <VerbRole kRole, typename Result, typename... Args>
constexpr VerbTraits TraitsFrom(Result (Verbs::* /*method*/)(Args...),
                                ArgumentNames names) {
  static_assert(kIsHandle<Result> == (kRole == VerbRole::kCreate),
                "a verb returns a handle if, and only if, its role is kCreate");
  int port_index = -1;
  for (int i = 0; i < int{sizeof...(Args)}; ++i) {
    if (names.Next() == "port") port_index = i;
  }
  return {
      .role = kRole,
      .makes = kKindOf<Result>,
      .kinds = ((1U << static_cast<int>(kKindOf<Result>)) | ... |
                (1U << static_cast<int>(kKindOf<Args>))),
      .has_device = (kIsHandle<Args> || ...) || kIsOneOf<ibv_device*, Args...>,
      .has_bad_wr = (kIsOneOf<Args, ibv_send_wr**, ibv_recv_wr**> || ...),
      .port_index = port_index};
}

inline constexpr std::array kVerbTraits = {
#define FAULTLINE_TRAITS(X, Method, name, family, convention, role, traced, \
                         causes, Result, params, args)                      \
  TraitsFrom<VerbRole::role>(&Verbs::Method, ArgumentNames(#args)),
    FAULTLINE_INTERNAL_VERBS(FAULTLINE_TRAITS, )
#undef FAULTLINE_TRAITS
};

constexpr const VerbTraits& TraitsOf(Verb verb) {
  return kVerbTraits[static_cast<size_t>(verb)];
}
constexpr bool IsDestroy(Verb verb) {
  return TraitsOf(verb).role == VerbRole::kDestroy;
}
constexpr bool IsDataPath(Verb verb) {
  return TraitsOf(verb).role == VerbRole::kDataPath;
}

// Reads an enum of a caller's, which may hold any number.
template <typename Enum>
int NumberIn(const Enum& value) {
  static_assert(sizeof(Enum) == sizeof(int));
  int number = 0;
  std::memcpy(&number, &value, sizeof(number));
  return number;
}

// Longer than any queue. A layer that walks a chain of work requests stops
// here, since a bug may have made it circular.
inline constexpr int kLongestChain = 1 << 20;

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_VERB_TRAITS_H_
