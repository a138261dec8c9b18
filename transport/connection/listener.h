// Accepts bootstrap streams, and keeps each until its peer is authenticated.
#ifndef FAULTLINE_TRANSPORT_CONNECTION_LISTENER_H_
#define FAULTLINE_TRANSPORT_CONNECTION_LISTENER_H_

#include <cstdint>
#include <map>
#include <memory>

#include "absl/status/status.h"
#include "transport/connection/directory.h"
#include "transport/device/backoff.h"
#include "transport/device/environment.h"
#include "transport/device/event_loop.h"

namespace faultline::internal {

// Until then a client costs a descriptor and a bounded buffer, and no verbs
// object. For the context's owner only.
class Listener final : public EventHandler {
 public:
  // Takes over `socket`.
  Listener(Directory& directory, int socket);
  ~Listener() override;

  absl::Status Start();

 private:
  class Client;

  void Step() override;
  bool MakeRoom();
  bool DropOldestClient();
  void PauseUntil(absl::Time time);

  Directory& directory_;
  Environment& env_;
  const int socket_;
  bool paused_ = false;
  Backoff backoff_;
  uint64_t last_client_ = 0;
  std::map<uint64_t, std::unique_ptr<Client>> clients_;  // Oldest first.
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CONNECTION_LISTENER_H_
