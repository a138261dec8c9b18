// A request is an active message that carries a key to the client's memory. The
// server moves the object by RDMA, and then replies with a tagged message.
#ifndef FAULTLINE_EXAMPLES_OBJECT_STORE_PROTOCOL_H_
#define FAULTLINE_EXAMPLES_OBJECT_STORE_PROTOCOL_H_

#include <cstdint>

namespace object_store {

inline constexpr uint8_t kRequestHandler = 1;
inline constexpr uint64_t kMaxObjectBytes = uint64_t{64} << 20;
inline constexpr uint32_t kMaxNameBytes = 200;

enum class Method : uint32_t { kPut = 1, kGet };

// The name and then the serialised key follow.
struct Request {
  uint64_t reply_tag;
  Method method;
  uint32_t name_bytes;
};

struct Reply {
  uint64_t code;  // An absl::StatusCode.
  uint64_t object_bytes;
};

}  // namespace object_store

#endif  // FAULTLINE_EXAMPLES_OBJECT_STORE_PROTOCOL_H_
