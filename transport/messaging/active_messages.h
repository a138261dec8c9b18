// Messages that go to a handler, and match no receive.
#ifndef FAULTLINE_TRANSPORT_MESSAGING_ACTIVE_MESSAGES_H_
#define FAULTLINE_TRANSPORT_MESSAGING_ACTIVE_MESSAGES_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "transport/channel/core.h"
#include "transport/messaging/backlog.h"

namespace faultline::internal {

// For the context's owner only.
class ActiveMessages {
 public:
  using Handler = std::function<void(EndpointId, absl::string_view)>;

  // `catch_up` runs the callbacks that are due, so that they come before a
  // handler.
  ActiveMessages(ContextCore& core, Backlog& backlog,
                 std::function<void()> catch_up)
      : core_(core), backlog_(backlog), catch_up_(std::move(catch_up)) {}

  void SetHandler(uint8_t number, Handler handler);
  bool HasHandler(uint64_t number) const {
    return number < handlers_.size() && handlers_[number] != nullptr;
  }
  void OnMessage(Channel& channel, uint64_t number, absl::string_view payload);

  // The handler runs in the next RunOwnHandlers.
  void PostToSelf(Peer& self, uint8_t number, absl::string_view payload);
  bool has_own() const { return !own_.empty(); }
  int RunOwnHandlers();

 private:
  ContextCore& core_;
  Backlog& backlog_;
  const std::function<void()> catch_up_;
  // Shared, so that a handler can replace itself.
  std::vector<std::shared_ptr<Handler>> handlers_;
  List<Unexpected, &Unexpected::by_owner> own_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_MESSAGING_ACTIVE_MESSAGES_H_
