#include "examples/object_store/server.h"

#include <poll.h>

#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "examples/object_store/protocol.h"

namespace object_store {
namespace {

using faultline::Completion;
using faultline::Endpoint;
using faultline::EndpointId;

// Callbacks share the store and the object that they move. The transport keeps
// a callback until the NIC has let go, so no fault can free either too early.
class Store : public std::enable_shared_from_this<Store> {
 public:
  void Handle(Endpoint client, absl::string_view message) {
    Request request = {};
    if (message.size() < sizeof request) return client.Close();
    std::memcpy(&request, message.data(), sizeof request);
    message.remove_prefix(sizeof request);
    // One request at a time bounds what a client can make this allocate.
    if (request.name_bytes > message.size() ||
        !busy_.insert(client.id()).second) {
      return client.Close();
    }
    const std::string name(message.substr(0, request.name_bytes));
    const auto key =
        faultline::RemoteKey::Parse(message.substr(request.name_bytes));
    absl::Status status = key.status();
    if (status.ok()) {
      status = request.method == Method::kPut
                   ? Fetch(client, request.reply_tag, name, *key)
                   : Deliver(client, request.reply_tag, name, *key);
    }
    if (!status.ok()) Answer(client, request.reply_tag, status, 0);
  }

 private:
  absl::Status Fetch(Endpoint client, uint64_t tag, const std::string& name,
                     const faultline::RemoteKey& key) {
    if (key.size() > kMaxObjectBytes) return absl::OutOfRangeError("too large");
    auto object = std::make_shared<std::string>(key.size(), '\0');
    return client.Get(absl::MakeSpan(*object), key, 0,
                      [store = shared_from_this(), client, tag, name,
                       object](const Completion& done) {
                        if (done.status.ok()) store->objects_[name] = object;
                        store->Answer(client, tag, done.status, object->size());
                      });
  }

  absl::Status Deliver(Endpoint client, uint64_t tag, const std::string& name,
                       const faultline::RemoteKey& key) {
    const auto found = objects_.find(name);
    if (found == objects_.end()) return absl::NotFoundError(name);
    if (found->second->size() > key.size()) {
      return absl::OutOfRangeError("too large");
    }
    return client.Put(*found->second, key, 0,
                      [store = shared_from_this(), client, tag,
                       object = found->second](const Completion& done) {
                        store->Answer(client, tag, done.status, object->size());
                      });
  }

  void Answer(Endpoint client, uint64_t tag, const absl::Status& status,
              uint64_t object_bytes) {
    busy_.erase(client.id());
    const Reply reply = {static_cast<uint64_t>(status.code()), object_bytes};
    // A client that waits for each reply always leaves room for the next.
    if (!client.Send(tag, {&reply, sizeof reply}, nullptr).ok()) client.Close();
  }

  std::map<std::string, std::shared_ptr<const std::string>> objects_;
  std::set<EndpointId> busy_;
};

// A poller is an epoll set on a real machine, and waits in virtual time in the
// simulator.
absl::Status Loop(faultline::Context& context, int poller, int stop) {
  faultline::Platform& platform = *context.backend().platform;
  absl::Status status = platform.Watch(poller, context.fd(), POLLIN);
  status.Update(platform.Watch(poller, stop, POLLIN));
  while (status.ok()) {
    if (context.Progress() == 0 && context.PrepareToWait()) {
      pollfd any = {.fd = poller, .events = POLLIN, .revents = 0};
      platform.Wait({&any, 1}, absl::InfiniteFuture(), "a request");
    }
    pollfd ready[2];
    for (int i = platform.Ready(poller, absl::MakeSpan(ready)); i-- > 0;) {
      if (ready[i].fd == stop) return absl::OkStatus();
    }
  }
  return status;
}

}  // namespace

absl::Status Serve(faultline::Context& context, absl::string_view address,
                   int stop) {
  context.SetActiveHandler(kRequestHandler,
                           [&context, store = std::make_shared<Store>()](
                               EndpointId client, absl::string_view message) {
                             store->Handle(context.Find(client), message);
                           });
  absl::Status status = context.Listen(address).status();
  if (!status.ok()) return status;
  faultline::Platform& platform = *context.backend().platform;
  const absl::StatusOr<int> poller = platform.CreatePoller();
  if (!poller.ok()) return poller.status();
  status = Loop(context, *poller, stop);
  platform.Close(*poller);
  return status;
}

}  // namespace object_store
