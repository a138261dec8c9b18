#include "greeting.h"

#include <memory>

namespace {

constexpr uint64_t kGreetingTag = 1;

}  // namespace

absl::Status Greet(const faultline::Backend& backend,
                   const std::string& address) {
  const auto context = faultline::Context::Open(backend);
  if (!context.ok()) return context.status();
  absl::StatusOr<faultline::Endpoint> server =
      (*context)->ConnectAndWait(address);
  if (!server.ok()) return server.status();
  return server->SendAndWait(kGreetingTag, absl::string_view("hello")).status;
}

absl::StatusOr<std::string> AwaitGreeting(const faultline::Backend& backend,
                                          const std::string& address) {
  const auto context = faultline::Context::Open(backend);
  if (!context.ok()) return context.status();
  if (const auto listening = (*context)->Listen(address); !listening.ok())
    return listening.status();
  const auto text = std::make_shared<std::string>(64, '\0');
  const faultline::Completion received = (*context)->ReceiveAndWait(
      kGreetingTag, absl::MakeSpan(*text),
      {.timeout = absl::Seconds(30), .on_release = [text] {}});
  if (!received.status.ok()) return received.status;
  return text->substr(0, received.length);
}
