#include "examples/client_server/exchange.h"

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

#define RETURN_IF_ERROR(expression) \
  if (absl::Status status_ = (expression); !status_.ok()) return status_

namespace example {
namespace {

using faultline::Callback;
using faultline::Completion;
using faultline::Context;
using faultline::Endpoint;

constexpr size_t kBytes = 1 << 20;
constexpr size_t kMaxKeyBytes = 1024;
constexpr uint64_t kKeyTag = 1;
constexpr uint32_t kWritten = 2;
constexpr uint32_t kInverted = 3;
constexpr absl::Duration kPatience = absl::Seconds(60);

std::string Pattern() {
  std::string bytes(kBytes, '\0');
  for (size_t i = 0; i < kBytes; ++i) bytes[i] = static_cast<char>(i % 251);
  return bytes;
}

void Invert(std::string& bytes) {
  for (char& byte : bytes) byte = static_cast<char>(~byte);
}

faultline::OperationOptions InTime() {
  faultline::OperationOptions options;
  options.timeout = kPatience;
  return options;
}

// The region owns its memory, so no fault can have it freed under the NIC.
absl::StatusOr<faultline::Region> Register(
    Context& context, const std::shared_ptr<std::string>& memory,
    bool for_peer = false) {
  return context.Register(
      memory->data(), memory->size(),
      {.remote_read = for_peer, .remote_write = for_peer, .owner = memory});
}

absl::Status Serve(Context& context, absl::string_view address) {
  const auto memory = std::make_shared<std::string>(kBytes, '\0');
  const auto region = Register(context, memory, /*for_peer=*/true);
  RETURN_IF_ERROR(region.status());
  const auto key = region->Key();
  RETURN_IF_ERROR(key.status());

  const auto accepted = std::make_shared<std::optional<Endpoint>>();
  RETURN_IF_ERROR(
      context.Listen(address, [accepted](Endpoint e) { *accepted = e; })
          .status());
  RETURN_IF_ERROR(
      context.RunUntil([&] { return accepted->has_value(); }, kPatience));
  context.StopListening();
  Endpoint client = **accepted;

  RETURN_IF_ERROR(client.SendAndWait(kKeyTag, key->Serialize()).status);
  RETURN_IF_ERROR(context
                      .Await([&](Callback&& done) {
                        return client
                            .ExpectNotification(kWritten, std::move(done),
                                                InTime())
                            .status();
                      })
                      .status);
  if (*memory != Pattern()) return absl::DataLossError("the put is wrong");
  Invert(*memory);
  RETURN_IF_ERROR(context
                      .Await([&](Callback&& done) {
                        return client.Signal(kInverted, std::move(done));
                      })
                      .status);

  RETURN_IF_ERROR(context.RunUntil(
      [&] { return client.info().state >= faultline::EndpointState::kClosed; },
      kPatience));
  return client.info().status;
}

absl::StatusOr<faultline::RemoteKey> ReceiveKey(Context& context,
                                                Endpoint server) {
  const auto text = std::make_shared<std::string>(kMaxKeyBytes, '\0');
  const auto region = Register(context, text);
  RETURN_IF_ERROR(region.status());
  const Completion received =
      server.ReceiveAndWait(kKeyTag, region->All(), InTime());
  RETURN_IF_ERROR(received.status);
  return faultline::RemoteKey::Parse(text->substr(0, received.length));
}

absl::Status Call(Context& context, absl::string_view address) {
  const auto memory = std::make_shared<std::string>(Pattern());
  const auto region = Register(context, memory);
  RETURN_IF_ERROR(region.status());
  absl::StatusOr<Endpoint> server = context.ConnectAndWait(address);
  RETURN_IF_ERROR(server.status());
  const auto key = ReceiveKey(context, *server);
  RETURN_IF_ERROR(key.status());

  RETURN_IF_ERROR(context
                      .Await([&](Callback&& done) {
                        return server->PutAndNotify(region->All(), *key, 0,
                                                    kWritten, std::move(done));
                      })
                      .status);
  RETURN_IF_ERROR(context
                      .Await([&](Callback&& done) {
                        return server
                            ->ExpectSignal(kInverted, std::move(done), InTime())
                            .status();
                      })
                      .status);
  RETURN_IF_ERROR(context
                      .Await([&](Callback&& done) {
                        return server->Get(region->All(), *key, 0,
                                           std::move(done));
                      })
                      .status);
  Invert(*memory);
  return *memory == Pattern() ? absl::OkStatus()
                              : absl::DataLossError("the get is wrong");
}

absl::Status WithContext(const faultline::Backend& backend,
                         absl::string_view address,
                         absl::Status (*body)(Context&, absl::string_view)) {
  faultline::ContextOptions options;
  options.hooks.log = [](faultline::LogLevel, absl::string_view message) {
    std::fprintf(stderr, "log: %s\n", std::string(message).c_str());
  };
  const auto context = Context::Open(backend, options);
  RETURN_IF_ERROR(context.status());
  absl::Status status = body(**context, address);
  // An error here says which verbs objects could not be destroyed.
  status.Update((*context)->Close());
  return status;
}

}  // namespace

absl::Status ServeOneClient(const faultline::Backend& backend,
                            absl::string_view address) {
  return WithContext(backend, address, Serve);
}

absl::Status CallServer(const faultline::Backend& backend,
                        absl::string_view address) {
  return WithContext(backend, address, Call);
}

}  // namespace example
