#include "tests/transport/pair.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"

namespace faultline::transport_tests {

testing::AssertionResult Says(const absl::Status& status, absl::StatusCode code,
                              absl::string_view words) {
  if (status.code() == code && absl::StrContains(status.message(), words)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the status is " << status;
}

Pair::Pair()
    : world({.time_limit = absl::Hours(2), .real_descriptors = false}) {}

Pair::~Pair() {
  to_server.Close(absl::ZeroDuration());
  to_client.Close(absl::ZeroDuration());
  for (std::unique_ptr<Context>* context : {&client, &server}) {
    if (*context == nullptr) continue;
    EXPECT_EQ((*context)->Close(), absl::OkStatus());
    *context = nullptr;
  }
  for (const sim::Finding& finding : world.Finish()) {
    ADD_FAILURE() << finding.ToString();
  }
}

void Pair::Set(absl::string_view key, absl::string_view value) {
  EXPECT_EQ(FabricOf(world).Set(key, value), absl::OkStatus());
}

void Pair::Connect(const scenarios::Setup& setup) {
  const auto open = [this](absl::string_view host, ContextOptions options) {
    options.hooks.log = [this](LogLevel, absl::string_view message) {
      absl::StrAppend(&log, message, "\n");
    };
    Backend backend = world.host(host).backend();
    if (wrap_platform) backend.platform = wrap_platform(*backend.platform);
    return Context::Open(backend, options).value();
  };
  client = open("client", setup.client);
  server = open("server", setup.server);
  const auto accept = [this](Endpoint endpoint) {
    to_client = std::move(endpoint);
  };
  EXPECT_EQ(server->Listen("server:7000", accept).status(), absl::OkStatus());
  Reconnect();
}

void Pair::Reconnect() {
  to_client = {};
  to_server = client->Connect("server:7000").value();
  EXPECT_TRUE(Until([this] {
    return to_server.info().generation > 0 && to_client.info().generation > 0;
  })) << log;
  Settle();
}

bool Pair::Until(absl::FunctionRef<bool()> condition, absl::Duration timeout) {
  const absl::Duration deadline = world.now() + timeout;
  absl::Duration pause = absl::Microseconds(1);
  while (!condition()) {
    if (world.now() > deadline) return false;
    int handled = client->Progress();
    handled += server->Progress();
    if (handled > 0) {
      pause = absl::Microseconds(1);
    } else {
      world.RunFor(pause);
      pause = std::min(pause * 2, absl::Milliseconds(100));
    }
  }
  return true;
}

Completion Pair::Wait(Result& result) {
  Until([&result] { return result.has_value(); });
  return result.value_or(Completion{absl::UnknownError("no result came")});
}

void Pair::Settle() {
  Until([] { return false; }, absl::Microseconds(200));
}

}  // namespace faultline::transport_tests
