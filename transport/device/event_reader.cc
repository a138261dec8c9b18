#include "transport/device/event_reader.h"

#include <poll.h>

#include <cerrno>
#include <utility>

#include "transport/device/path.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {

EventReader::EventReader(Environment& env, ibv_context* context,
                         OnEvent on_event, OnSilence on_silence)
    : EventHandler(*env.loop),
      env_(env),
      context_(context),
      fd_(context->async_fd),
      on_event_(std::move(on_event)),
      on_silence_(std::move(on_silence)) {}

EventReader::~EventReader() { env_.loop->Unwatch(fd_); }

absl::Status EventReader::Start() {
  const absl::Status status = env_.platform.SetNonBlocking(fd_);
  return status.ok() ? env_.loop->Watch(fd_, POLLIN, *this) : status;
}

void EventReader::Step() {
  if (paused_) {
    paused_ = !env_.loop->Watch(fd_, POLLIN, *this).ok();
    if (paused_) WakeAt(Now() + backoff_.Next());
    return;
  }
  // One a step: the descriptor stays readable while there are more.
  ibv_async_event event = {};
  const int error =
      ErrnoOf(Verb::kGetAsyncEvent, env_.verbs.GetAsyncEvent(context_, &event));
  if (error != 0) return Pause(error);
  backoff_.Reset();
  const ibv_async_event copy = event;
  env_.verbs.AckAsyncEvent(&event);
  env_.counters->async_events.Add();
  on_event_(copy);
  if (copy.event_type == IBV_EVENT_DEVICE_FATAL) env_.loop->Unwatch(fd_);
}

// A descriptor that is readable and yields nothing must not become a busy loop.
void EventReader::Pause(int error) {
  env_.loop->Unwatch(fd_);
  paused_ = true;
  WakeAt(Now() + backoff_.Next());
  if (error != EIO) return;
  const absl::Status answer =
      PortQuery(env_.verbs, context_, 1).Attributes().status();
  if (VerbErrno(answer) == EIO) {
    on_silence_(VerbStatus(Verb::kGetAsyncEvent, error));
  }
}

}  // namespace faultline::internal
