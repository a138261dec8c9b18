// Whatever fails, the store never returns wrong bytes, hangs or leaks.
#include <memory>
#include <string>

#include "examples/object_store/client.h"
#include "examples/object_store/server.h"
#include "faultline/faults/testing.h"
#include "faultline/transport/transport.h"

namespace object_store {
namespace {

using faultline::Context;
using faultline::sim::Host;

// Small queues keep each cell cheap.
faultline::ContextOptions SmallOptions() {
  faultline::ContextOptions options;
  options.data.lanes = {{.receive_depth = 4, .buffer_bytes = 512}};
  return options;
}

absl::Status PutThenGet(Context& context) {
  const auto server = context.ConnectAndWait("server:7000");
  if (!server.ok()) return server.status();
  Client client(context, *server);
  std::string object;
  while (object.size() < 20'000) object += std::to_string(object.size());
  if (absl::Status put = client.Put("photo", object); !put.ok()) return put;
  const absl::StatusOr<std::string> back = client.Get("photo", 30'000);
  if (!back.ok()) return back.status();
  EXPECT_TRUE(*back == object) << "the store returned other bytes";
  const absl::Status missing = client.Get("nothing", 100).status();
  EXPECT_FALSE(missing.ok());
  return absl::IsNotFound(missing) ? absl::OkStatus() : missing;
}

FAULT_MATRIX(ObjectStore, PutThenGet, .world = {.real_descriptors = false}) {
  faultline::Platform& server_platform = world.host("server").platform();
  const int stop = *server_platform.CreateAlarm();
  const auto run = [&](const char* name, auto job) {
    auto& context = cell.Make<std::unique_ptr<Context>>();
    world.Run(name, [&, job](Host& host) {
      auto opened = Context::Open(host.backend(), SmallOptions());
      if (!cell.Ok(opened.status())) return;
      context = *std::move(opened);
      cell.Ok(job(*context));
      cell.Ok(context->Close());
    });
    cell.AfterFaults(name, [&context](Host&) {
      EXPECT_TRUE(context == nullptr || context->Close().ok());
      context = nullptr;
    });
  };
  run("server", [stop](Context& c) { return Serve(c, "server:7000", stop); });
  run("client", [stop, &server_platform](Context& context) {
    absl::Status status = PutThenGet(context);
    server_platform.SetAlarm(stop, absl::InfinitePast());
    return status;
  });
  // In case the client cannot even open its context.
  server_platform.SetAlarm(stop, server_platform.Now() + absl::Minutes(2));
}

}  // namespace
}  // namespace object_store
