// Reads one open device's asynchronous events.
#ifndef FAULTLINE_TRANSPORT_DEVICE_EVENT_READER_H_
#define FAULTLINE_TRANSPORT_DEVICE_EVENT_READER_H_

#include <infiniband/verbs.h>

#include <functional>

#include "absl/status/status.h"
#include "transport/device/backoff.h"
#include "transport/device/environment.h"
#include "transport/device/event_loop.h"

namespace faultline::internal {

// Must be destroyed before the device is closed.
class EventReader final : public EventHandler {
 public:
  // The event has been acknowledged, so that no destroy can wait for it: its
  // pointers may be compared, but not followed. Neither may destroy the reader.
  using OnEvent = std::function<void(const ibv_async_event&)>;
  // The device answers neither this nor a query.
  using OnSilence = std::function<void(const absl::Status&)>;

  EventReader(Environment& env, ibv_context* context, OnEvent on_event,
              OnSilence on_silence);
  ~EventReader() override;

  absl::Status Start();

 private:
  void Step() override;
  void Pause(int error);

  Environment& env_;
  ibv_context* const context_;
  const int fd_;
  OnEvent on_event_;
  OnSilence on_silence_;
  Backoff backoff_;
  bool paused_ = false;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_EVENT_READER_H_
