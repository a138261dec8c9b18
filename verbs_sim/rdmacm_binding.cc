// Binds librdmacm to a World: each host has an instance of the library.
#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <cstring>
#include <memory>

#include "verbs_sim/abi/operations.h"
#include "verbs_sim/abi/rdmacm/library.h"
#include "verbs_sim/abi/rdmacm/link.h"
#include "verbs_sim/binding.h"
#include "verbs_sim/cm/rdma_cm.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/os/descriptors.h"
#include "verbs_sim/os/stand_ins/original.h"
#include "verbs_sim/world.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {
namespace {

// Longer than any delay that the search injects into the task that has the
// event.
constexpr Nanos kCmAcknowledgementPatience = 10 * kSecond;

class HostCmLink final : public abi::CmLink {
 public:
  HostCmLink(Host& host, const CmProcess& process)
      : host_(host),
        world_(host.world()),
        core_(CoreOf(world_)),
        process_(process) {}

  abi::rdmacm::Librdmacm& library() { return library_; }

  int Execute(CmOp op, CmMessage& message) override {
    if (!core_.scheduler().in_task()) core_.set_main_uses_abi();
    core_.scheduler().Step();
    return CmOf(world_).Execute(process_, op, message);
  }
  int AwaitEvent(int fd) override {
    return DescriptorsOf(world_).AwaitReadable(fd);
  }
  bool MayBeAcknowledged(absl::FunctionRef<bool()> acknowledged) override {
    core_.scheduler().Await(acknowledged,
                            core_.now() + kCmAcknowledgementPatience,
                            WaitKind::kAcknowledgements);
    return acknowledged();
  }

  // A run must not depend on which other addresses the machine has.
  bool IsOnMachine(CmAddress address) override {
    return address.ip.any.sa_family == AF_INET6
               ? IN6_IS_ADDR_LOOPBACK(&address.ip.v6.sin6_addr)
               : ntohl(address.ip.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
                     IN_LOOPBACKNET;
  }

  CmFaultPoints* faults() override { return process_.faults.get(); }
  void Trace(CmCall call, int error) override {
    if (!core_.tracing()) return;
    TraceCmCall(*core_.options().trace, {core_.now(), host_.name()},
                process_.number, call, error);
  }

  Verbs& verbs() override { return host_.verbs(); }
  void Adopt(ibv_context& context) override { abi::AdoptContext(context); }
  void SuppressLeak(const void* handle, bool suppressed) override {
    FabricOf(world_).SuppressLeak(handle, suppressed);
  }

 private:
  Host& host_;
  World& world_;
  Core& core_;
  const CmProcess& process_;
  abi::rdmacm::Librdmacm library_{*this};
};

}  // namespace

// The name of a host gives the address of its first port. A task asks no name
// server.
extern "C" int getaddrinfo(const char* node, const char* service,
                           const addrinfo* hints, addrinfo** found) {
  const auto original = FAULTLINE_ORIGINAL(getaddrinfo);
  const World* const world = node == nullptr ? nullptr : World::Current();
  const Host* const host = world == nullptr ? nullptr : world->FindHost(node);
  if (host == nullptr &&
      (world == nullptr || world->current_host() == nullptr)) {
    return original(node, service, hints, found);
  }
  addrinfo numeric = hints == nullptr ? addrinfo{} : *hints;
  numeric.ai_flags = (numeric.ai_flags & ~AI_ADDRCONFIG) | AI_NUMERICHOST;
  std::array<char, INET_ADDRSTRLEN> text = {};
  if (host != nullptr) {
    const in_addr address = {htonl(AddressOf(host->id()))};
    node = inet_ntop(AF_INET, &address, text.data(), text.size());
  } else if (std::strcmp(node, "localhost") == 0) {
    node = numeric.ai_family == AF_INET6 ? "::1" : "127.0.0.1";
  }
  return original(node, service, &numeric, found);
}

}  // namespace faultline::sim

faultline::abi::rdmacm::Librdmacm& faultline::abi::rdmacm::LibraryOfCaller() {
  sim::Host& host = sim::HostOfCaller(nullptr);
  sim::CmProcess& process = CmOf(host.world()).LinkedProcess(host.id());
  if (process.library == nullptr) {
    process.library = std::make_shared<sim::HostCmLink>(host, process);
  }
  return static_cast<sim::HostCmLink*>(process.library.get())->library();
}
