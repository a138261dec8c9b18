// Binds the ABI of libibverbs, and the stand-ins for the C library, to a World.
#include "verbs_sim/binding.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "verbs_sim/abi/table.h"
#include "verbs_sim/fabric.h"
#include "verbs_sim/internals.h"
#include "verbs_sim/os/stand_ins/binding.h"
#include "verbs_sim/profile/profile.h"
#include "verbs_sim/world.h"
#include "verbs_sim/world/thread_guard.h"

namespace faultline::sim {
namespace {

constexpr int kExitFinding = 1;
constexpr int kExitBadUsage = 2;

std::atomic<World*> default_world = nullptr;

[[noreturn]] void ExitAtOnce(int status) {
  std::fflush(nullptr);
  std::_Exit(status);
}

[[noreturn]] void Refuse(const std::string& why) {
  std::fprintf(stderr, "faultline: %s\n", why.c_str());
  ExitAtOnce(kExitBadUsage);
}

const char* Setting(const char* variable, const char* otherwise) {
  const char* const value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

// Never destroyed: the program's own destructors may still call verbs.
World& MakeDefaultWorld() {
  WorldOptions options = {.time_limit = absl::Hours(1), .capture_stacks = true};
  const char* const seed = Setting("FAULTLINE_SEED", "0");
  if (!absl::SimpleAtoi(seed, &options.seed)) {
    Refuse(absl::StrCat("FAULTLINE_SEED must be a number, not \"", seed, "\""));
  }
  const auto profile = LoadProfile(Setting("FAULTLINE_DEVICE", "strict"));
  if (!profile.ok()) {
    Refuse(absl::StrCat("FAULTLINE_DEVICE: ", profile.status().message()));
  }
  World* const world = new World(options);
  if (World* none = nullptr;
      !default_world.compare_exchange_strong(none, world)) {
    Refuse(
        "a second thread called libibverbs, but the linked simulator serves "
        "one. Make the threads tasks (World::Run), or use `faultline run`.");
  }
  FabricOf(*world).SetProfile(*profile);
  world->OnFinding([](const Finding& finding) {
    std::fprintf(stderr, "%s\n", finding.ToString().c_str());
  });
  on_exit(
      [](int status, void*) {
        if (status == 0 && !default_world.load()->findings().empty()) {
          ExitAtOnce(kExitFinding);
        }
      },
      nullptr);
  return *world;
}

}  // namespace

Host& HostOfCaller(const void* handle) {
  World* const current = World::Current();
  if (current == nullptr) ThreadGuard::Check(nullptr);
  World& world = current != nullptr ? *current : MakeDefaultWorld();
  if (Host* const host = world.current_host()) return *host;
  CoreOf(world).set_main_uses_abi();
  if (world.hosts().size() > 1 && handle != nullptr) {
    if (const auto object = FabricOf(world).Identify(handle)) {
      return world.host(object->host);
    }
  }
  return world.host(Setting("FAULTLINE_HOST", "host0"));
}

Core* CoreOfCaller() {
  World* const world = World::Current();
  if (world == nullptr) return nullptr;
  Core& core = CoreOf(*world);
  return core.scheduler().in_task() || core.main_uses_abi() ? &core : nullptr;
}

Descriptors& DescriptorsOfCaller() { return DescriptorsOf(*World::Current()); }

bool IsDefaultWorld(const Core& core) {
  World* const world = default_world.load();
  return world != nullptr && &CoreOf(*world) == &core;
}

}  // namespace faultline::sim

faultline::Verbs& faultline::abi::TableFor(const void* handle) {
  const int saved_errno = errno;
  Verbs& verbs = sim::HostOfCaller(handle).verbs();
  errno = saved_errno;
  return verbs;
}
