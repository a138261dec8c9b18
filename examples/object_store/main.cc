// An object store on this machine's RDMA device.
#include <sys/signalfd.h>

#include <cerrno>
#include <csignal>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "examples/object_store/client.h"
#include "examples/object_store/protocol.h"
#include "examples/object_store/server.h"
#include "faultline/transport/transport.h"

namespace {

constexpr char kUsage[] =
    "usage: object_store serve HOST:PORT\n"
    "       object_store put HOST:PORT NAME < FILE\n"
    "       object_store get HOST:PORT NAME > FILE\n";

absl::Status Call(faultline::Context& context,
                  const std::vector<std::string>& words) {
  const auto server = context.ConnectAndWait(words[1]);
  if (!server.ok()) return server.status();
  object_store::Client client(context, *server);
  if (words[0] == "put") {
    return client.Put(words[2], {std::istreambuf_iterator<char>(std::cin), {}});
  }
  const auto object = client.Get(words[2], object_store::kMaxObjectBytes);
  if (!object.ok()) return object.status();
  std::cout << *object << std::flush;
  return std::cout ? absl::OkStatus()
                   : absl::DataLossError("cannot write the object");
}

absl::Status Run(const std::vector<std::string>& words) {
  int stop = -1;
  if (words[0] == "serve") {
    // Before the transport starts a thread, which must block these too.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    stop = signalfd(-1, &signals, SFD_CLOEXEC);
    if (stop < 0) return absl::ErrnoToStatus(errno, "signalfd");
  }
  const auto backend = faultline::HardwareBackend();
  if (!backend.ok()) return backend.status();
  const auto context = faultline::Context::Open(*backend);
  if (!context.ok()) return context.status();
  absl::Status status = stop >= 0
                            ? object_store::Serve(**context, words[1], stop)
                            : Call(**context, words);
  status.Update((*context)->Close());
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (!(words.size() == 2 && words[0] == "serve") &&
      !(words.size() == 3 && (words[0] == "put" || words[0] == "get"))) {
    std::cerr << kUsage;
    return 2;
  }
  const absl::Status status = Run(words);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
