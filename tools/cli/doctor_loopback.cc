#include "tools/cli/doctor_loopback.h"

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "transport/transport.h"

namespace faultline::cli {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(5);

// Handshake bytes on their way to each end.
using Inboxes = std::array<std::string, 2>;

absl::Status ConnectAndSend(Context& context, Inboxes& inboxes) {
  std::array<Endpoint, 2> ends;
  for (const int end : {0, 1}) {
    absl::StatusOr<Endpoint> made = context.ConnectOver(
        {.initiator = end == 0,
         .send =
             [&inbox = inboxes[1 - end]](absl::string_view bytes) {
               absl::StrAppend(&inbox, bytes);
             },
         .peer_name = "itself"},
        {.timeout = kPatience});
    if (!made.ok()) return made.status();
    ends[end] = *std::move(made);
  }
  const auto connecting = [&] {
    return ends[0].info().state == EndpointState::kConnecting ||
           ends[1].info().state == EndpointState::kConnecting;
  };
  while (connecting()) {
    absl::Status status = context.RunUntil([&] {
      return !connecting() || !inboxes[0].empty() || !inboxes[1].empty();
    });
    if (!status.ok()) return status;
    for (const int end : {0, 1}) {
      // An end that has failed takes no more, and says why below.
      context.DeliverHandshake(ends[end].id(), std::exchange(inboxes[end], ""))
          .IgnoreError();
    }
  }
  for (const Endpoint& end : ends) {
    if (!end.info().status.ok()) return end.info().status;
  }
  return ends[0]
      .SendAndWait(0, std::string("doctor"), {.timeout = kPatience})
      .status;
}

}  // namespace

absl::Status TryLoopback(const Backend& backend,
                         const NetworkOptions& options) {
  Inboxes inboxes;  // Outlives the context, which may send while it closes.
  const absl::StatusOr<std::unique_ptr<Context>> context =
      Context::Open(backend, {.network = options});
  if (!context.ok()) return context.status();
  absl::Status status = ConnectAndSend(**context, inboxes);
  status.Update((*context)->Close());
  return status;
}

}  // namespace faultline::cli
