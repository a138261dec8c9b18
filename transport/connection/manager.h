// The control plane of one context: its devices, listeners, endpoints and
// connections.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_MANAGER_H_
#define FAULTLINE_TRANSPORT_CONNECTION_MANAGER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "transport/connection/data_plane.h"
#include "transport/counters.h"
#include "transport/options.h"
#include "transport/peer.h"
#include "transport/platform/backend.h"

namespace faultline::internal {

// For the context's owner only. Only Open and RollBack block, and Listen when
// it is given a name to resolve.
class ConnectionManager {
 public:
  // Gets a result for each address, in order, and a summary that is OK or
  // groups the failures by cause.
  using ManyDone =
      std::function<void(std::vector<PeerResult>, absl::Status summary)>;

  // Opens the devices, calling DeviceUp for each. `data_plane` must outlive the
  // manager.
  static absl::StatusOr<std::unique_ptr<ConnectionManager>> Open(
      const Backend& backend, const NetworkOptions& network,
      const ConnectionOptions& connections, const Hooks& hooks,
      DataPlane& data_plane);
  // For an open that fails after that, before any other call: shuts down, and
  // waits for up to destroy_timeout. What is left then goes to a thread, which
  // keeps trying and no longer needs the data plane or the hooks.
  static void RollBack(std::unique_ptr<ConnectionManager> manager);

  // Calls no verb and no callback. What Shutdown has not reclaimed is leaked,
  // with the memory that it guards.
  virtual ~ConnectionManager() = default;

  // Readable whenever Poll has work, timers included.
  virtual int fd() const = 0;
  // When Poll next has work that this thread or a blocking call has caused;
  // InfinitePast() if it has now. Makes no system call. Sockets and async
  // events show only in fd(), so a busy loop must also Poll now and then.
  virtual absl::Time next_deadline() const = 0;
  // Does what is due. Makes system calls, and never blocks. Not re-entrant.
  virtual void Poll() = 0;

  // Returns the address with its real port. May be called more than once.
  virtual absl::StatusOr<std::string> Listen(absl::string_view address) = 0;
  virtual void StopListening() = 0;

  // The endpoint starts in kConnecting.
  virtual absl::StatusOr<EndpointId> Connect(absl::string_view address,
                                             const ConnectOptions& options) = 0;
  // Keeps one endpoint for each peer context: peers that an earlier call
  // connected, from either end, are skipped, and two calls that cross settle to
  // one. Its endpoints are announced like accepted ones, when first ready.
  // `done` is called inside Poll, or after Shutdown before this returns.
  virtual void ConnectMany(std::vector<std::string> addresses,
                           const ConnectOptions& options, ManyDone done) = 0;
  virtual absl::StatusOr<EndpointId> ConnectOver(
      HandshakeChannel channel, const ConnectOptions& options) = 0;
  virtual absl::Status DeliverHandshake(EndpointId id,
                                        absl::string_view bytes) = 0;

  // Graceful for up to `timeout`, or close_timeout; abrupt if that is zero.
  // Does nothing for an endpoint that is closing or forgotten.
  // `for_good`: a peer that dialled is refused if it reconnects.
  virtual void Close(EndpointId id, std::optional<absl::Duration> timeout,
                     bool for_good) = 0;
  // Null for a forgotten endpoint.
  virtual std::shared_ptr<EndpointCounters> counters(EndpointId id) const = 0;
  virtual const std::shared_ptr<ContextCounters>& counters() const = 0;

  // For a fault that no one connection owns, such as a CQ that cannot be
  // polled: fails the device's connections, closes it and opens it again.
  virtual void FailDevice(Device& device, absl::Status cause) = 0;
  // For the failure of a call on any device, which may be the only sign that
  // one has gone.
  virtual void SuspectDevices(const absl::Status& failure) = 0;
  virtual absl::Status SetJobKeys(JobKeys keys) = 0;
  virtual void Log(LogLevel level, absl::string_view message) = 0;
  // For a warning that can come without end.
  virtual void WarnSparingly(absl::string_view message) = 0;

  // Stops listening, closes every endpoint (gracefully for up to `timeout`),
  // and then takes the devices down. Keep calling Poll. May be called again,
  // which makes the reaper try at once.
  virtual void Shutdown(absl::Duration timeout) = 0;
  // After Shutdown: ends the goodbyes, and gives every operation its result
  // before returning.
  virtual void ConcludeConnections() = 0;
  // Whether Shutdown has been called, and every verbs object is gone.
  virtual bool IsShutDown() const = 0;
  // What stands in the way of that, and why; OK if nothing.
  virtual absl::Status Leftovers() const = 0;

  // True in a forked child, where Poll and the destructor touch nothing and
  // calls that return a status fail. Makes no system call.
  virtual bool Inherited() const = 0;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_MANAGER_H_
