// TCP between the hosts of a world, on virtual time.
#ifndef FAULTLINE_VERBS_SIM_OS_BOOTSTRAP_NETWORK_H_
#define FAULTLINE_VERBS_SIM_OS_BOOTSTRAP_NETWORK_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "verbs_sim/os/bootstrap_faults.h"
#include "verbs_sim/os/descriptors.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {

// The socket calls mean what Platform's do, for code on `host`. None waits.
// This network is apart from the fabric: partitions and dead ports spare it.
class BootstrapNetwork {
 public:
  BootstrapNetwork(Core& core, Descriptors& descriptors)
      : core_(core), descriptors_(descriptors) {}

  void SetFaults(BootstrapFaults* faults) { faults_ = faults; }
  // From now on the host answers nothing, not even with a reset.
  void Crash(HostId host) { hosts_[host].crashed = true; }
  void Boot(HostId host) { hosts_[host].crashed = false; }
  // Closes the host's sockets, as the kernel does for a process that has died.
  void CloseAll(HostId host);

  absl::StatusOr<std::string> Resolve(absl::string_view address);
  absl::StatusOr<int> Listen(HostId host, absl::string_view address);
  absl::StatusOr<int> Accept(int listener);
  absl::StatusOr<int> Connect(HostId host, absl::string_view address);
  absl::StatusOr<size_t> Read(int stream, absl::Span<char> buffer);
  absl::StatusOr<size_t> Write(int stream, absl::string_view bytes);
  absl::StatusOr<std::string> LocalAddress(int socket);
  absl::StatusOr<std::string> PeerAddress(int stream);
  // Of any descriptor.
  void Close(int fd);

 private:
  struct Address {
    uint32_t ip = 0;
    uint16_t port = 0;
  };
  struct HostState {
    bool crashed = false;
    uint16_t ports_given = 0;
  };
  struct End;
  struct Listener;
  struct Stream;
  // Keeps both ends of its connection alive.
  using EndPtr = std::shared_ptr<End>;

  absl::StatusOr<Address> Parse(absl::string_view address, bool names) const;
  static std::string Format(Address address);
  HostId HostAt(HostId from, uint32_t ip) const;
  uint16_t FreePort(HostId host);

  BootstrapFate Decide(BootstrapKind kind, const End& sender);
  template <typename Arrival>
  void Send(const EndPtr& to, Nanos delay, Arrival arrival);
  void Break(const EndPtr& sender, BootstrapFate fate);
  void OnConnect(const EndPtr& server);
  void OnBytes(const EndPtr& receiver, absl::string_view bytes);
  void SendError(const EndPtr& to, int error);
  int OpenStream(const EndPtr& end);
  void Refresh(const End& end);

  Core& core_;
  Descriptors& descriptors_;
  BootstrapFaults* faults_ = nullptr;
  std::map<HostId, HostState> hosts_;
  std::map<int, HostId> sockets_;  // The open ones.
  std::map<std::pair<HostId, uint16_t>, Listener*> listeners_;
};

}  // namespace faultline::sim

#endif  // FAULTLINE_VERBS_SIM_OS_BOOTSTRAP_NETWORK_H_
