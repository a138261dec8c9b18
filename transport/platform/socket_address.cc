#include "transport/platform/socket_address.h"

#include <netdb.h>

#include <array>
#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace faultline::internal {

absl::StatusOr<HostAndPort> SplitAddress(absl::string_view address) {
  const size_t colon = address.rfind(':');
  absl::string_view host = address.substr(0, colon);
  const bool bracketed =
      absl::StartsWith(host, "[") && absl::EndsWith(host, "]");
  uint32_t port = 0;
  if (colon == absl::string_view::npos ||
      (!bracketed && absl::StrContains(host, ':')) ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return absl::InvalidArgumentError(absl::StrCat(
        "address \"", absl::CHexEscape(address),
        "\" is not HOST:PORT or [IPV6]:PORT with a port up to 65535"));
  }
  if (bracketed) host = host.substr(1, host.size() - 2);
  return HostAndPort{std::string(host), static_cast<uint16_t>(port)};
}

absl::StatusOr<SocketAddress> SocketAddress::Parse(absl::string_view address,
                                                   Names names) {
  const absl::StatusOr<HostAndPort> parts = SplitAddress(address);
  if (!parts.ok()) return parts.status();
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_PASSIVE | AI_NUMERICSERV |
                   (names == Names::kRefuse ? AI_NUMERICHOST : 0);
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(parts->host.empty() ? nullptr : parts->host.c_str(),
                  absl::StrCat(parts->port).c_str(), &hints, &found);
  if (error == EAI_NONAME && names == Names::kRefuse) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", absl::CHexEscape(parts->host), "\" is a name; resolve it first"));
  }
  if (error != 0) {
    return absl::Status(
        error == EAI_AGAIN ? absl::StatusCode::kUnavailable
                           : absl::StatusCode::kNotFound,
        absl::StrCat("cannot resolve \"", absl::CHexEscape(parts->host),
                     "\": ", gai_strerror(error)));
  }
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET)
    chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;
  SocketAddress result;
  result.length = chosen->ai_addrlen;
  std::memcpy(&result.storage, chosen->ai_addr, chosen->ai_addrlen);
  freeaddrinfo(found);
  return result;
}

std::string SocketAddress::ToString() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&storage), length, host.data(),
              host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return storage.ss_family == AF_INET6
             ? absl::StrCat("[", host.data(), "]:", port.data())
             : absl::StrCat(host.data(), ":", port.data());
}

}  // namespace faultline::internal
