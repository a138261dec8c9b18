// Between "HOST:PORT" and the kernel's socket addresses.
#ifndef FAULTLINE_TRANSPORT_PLATFORM_SOCKET_ADDRESS_H_
#define FAULTLINE_TRANSPORT_PLATFORM_SOCKET_ADDRESS_H_

#include <sys/socket.h>

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace faultline::internal {

struct HostAndPort {
  std::string host;  // Without brackets; empty means every interface.
  uint16_t port = 0;
};

absl::StatusOr<HostAndPort> SplitAddress(absl::string_view address);

struct SocketAddress {
  enum class Names : uint8_t { kRefuse, kLookUp };

  // Where a name has both, its IPv4 address wins, so that a listener and its
  // clients agree.
  static absl::StatusOr<SocketAddress> Parse(absl::string_view address,
                                             Names names);

  std::string ToString() const;
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_PLATFORM_SOCKET_ADDRESS_H_
