#include "transport/rails/striper.h"

#include <algorithm>
#include <cassert>
#include <optional>
#include <tuple>
#include <utility>

namespace faultline::internal {
namespace {

// A window of 4 MiB keeps 400 Gb/s busy for 80 us, and is all that has to go
// again when a rail fails.
constexpr uint64_t kWindowBytes = 4 << 20;
constexpr uint64_t kLargestChunk = 1 << 20;
constexpr uint64_t kSmallestStripe = 64 << 10;
constexpr uint64_t kStripesForEachRoute = 4;

// Half of the send queue is left to control messages and to plain operations.
size_t RequestWindow(const Channel& channel) {
  return static_cast<size_t>(channel.lane(kOneSided).shape.send_depth) / 2;
}

// How a request names a binding's two regions on one connection.
struct Aim {
  LocalKey local;
  uint64_t address;
  uint32_t rkey;
};

bool LocateRemote(const Batch& batch, const Binding& binding,
                  const Channel& channel, Aim& aim) {
  const Parameters& peer = channel.terms().peer;
  return peer.windows[kOneSided] != 0 &&
         MemoryRegistry::Locate(binding.key, peer.domain, 0, 0, batch.access(),
                                aim.address, aim.rkey);
}

bool CouldCarry(const Batch& batch, const Binding& binding,
                const Channel& channel) {
  Aim aim;
  return LocateRemote(batch, binding, channel, aim) &&
         std::ranges::count(binding.refused_by,
                            channel.queues().device().index()) == 0;
}

// Registers the memory on the connection's device, if that has not needed it.
bool Pin(ContextCore& core, Binding& binding, const Channel& channel) {
  Device& device = channel.queues().device();
  absl::Status status =
      core.memory.RegionOn(*binding.registration, device).status();
  if (status.ok()) return true;
  binding.refused_by.push_back(device.index());
  binding.refusal = std::move(status);
  return false;
}

std::optional<Aim> AimAt(const Batch& batch, const Binding& binding,
                         const Channel& channel) {
  const ibv_mr* region = MemoryRegistry::Existing(
      *binding.registration, channel.queues().device().index());
  Aim aim;
  if (region == nullptr || !LocateRemote(batch, binding, channel, aim))
    return std::nullopt;
  aim.local = binding.registration->KeyIn(*region);
  return aim;
}

auto Merit(const Route& route, const Binding& binding) {
  return std::tuple(!route.port.down, route.is_rail(),
                    binding.registration->locality.NearnessTo(
                        route.channel()->queues().device().locality()));
}

absl::Status WhyNoRoute(const Batch& batch, const Binding& binding,
                        const Channel& channel) {
  if (channel.terms().peer.windows[kOneSided] == 0) {
    return absl::FailedPreconditionError("one_sided is off at the peer");
  }
  return binding.refusal.ok()
             ? MemoryRegistry::KeyError(binding.key, 0, 0, batch.access())
             : binding.refusal;
}

}  // namespace

bool HasRoom(const Route& route) {
  const Channel* channel = route.channel();
  return channel != nullptr && route.bytes < kWindowBytes &&
         route.requests < RequestWindow(*channel);
}

RouteChoice ChooseRoute(ContextCore& core, Batch& batch,
                        absl::Span<const std::shared_ptr<Route>> routes) {
  Binding& binding =
      batch.bindings[batch.segments[batch.to_do.back().segment].binding];
  const auto rank = [&](const Route& route) {
    return std::tuple(Merit(route, binding), HasRoom(route), ~route.port.bytes);
  };
  while (true) {
    const std::shared_ptr<Route>* best = nullptr;
    const Channel* any = nullptr;
    for (const std::shared_ptr<Route>& route : routes) {
      const Channel* channel = route->channel();
      if (channel == nullptr) continue;
      any = channel;
      if (CouldCarry(batch, binding, *channel) &&
          (best == nullptr || rank(*route) > rank(**best)))
        best = &route;
    }
    if (any == nullptr) return {};
    if (best == nullptr) return {.refusal = WhyNoRoute(batch, binding, *any)};
    if (!HasRoom(**best)) return {};
    if (Pin(core, binding, *(*best)->channel())) return {*best};
  }
}

Chunk CutChunk(ContextCore& core, Batch& batch, std::shared_ptr<Route> route,
               size_t routes) {
  Channel& channel = *route->channel();
  Stretch& next = batch.to_do.back();
  const uint64_t stripe =
      routes == 1 ? kLargestChunk
                  : std::clamp(batch.bytes / (routes * kStripesForEachRoute),
                               kSmallestStripe, kLargestChunk);
  const uint64_t most_bytes = std::min(stripe, next.bytes);
  const size_t most_requests = std::max<size_t>(RequestWindow(channel) / 2, 1);
  const uint64_t largest = channel.terms().max_message_bytes;

  const absl::Span<ChainedRequest> chain = core.chain.First(most_requests);
  const ibv_wr_opcode opcode =
      batch.reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
  ChainedRequest* request = chain.begin();
  const Segment* segment = &batch.segments[next.segment];
  const Locality& locality =
      batch.bindings[segment->binding].registration->locality;
  size_t skipped = next.skipped;
  uint64_t left = most_bytes;
  while (left > 0 && request != chain.end()) {
    const size_t binding = segment->binding;
    // Memory that lies elsewhere may be nearer to another rail.
    if (request != chain.begin() &&
        batch.bindings[binding].registration->locality != locality)
      break;
    const std::optional<Aim> found =
        AimAt(batch, batch.bindings[binding], channel);
    if (!found) break;
    const Aim aim = *found;
    do {
      const size_t rest = segment->size - skipped;
      const size_t bytes = std::min(rest, std::min(left, largest));
      request->opcode = opcode;
      request->piece = aim.local.Entry(segment->data + skipped, bytes);
      request->wr.rdma.remote_addr = aim.address + segment->offset + skipped;
      request->wr.rdma.rkey = aim.rkey;
      ++request;
      left -= bytes;
      if (bytes == rest) [[likely]] {
        ++segment;
        skipped = 0;
      } else {
        skipped += bytes;
      }
    } while (left > 0 && request != chain.end() && segment->binding == binding);
  }
  assert(request != chain.begin());
  Chunk chunk = {.batch = &batch,
                 .route = std::move(route),
                 .stretch = {next.segment, next.skipped, most_bytes - left},
                 .requests = static_cast<size_t>(request - chain.begin())};
  next.segment = static_cast<size_t>(segment - batch.segments.get());
  next.skipped = skipped;
  if ((next.bytes -= chunk.stretch.bytes) == 0) batch.to_do.pop_back();
  return chunk;
}

}  // namespace faultline::internal
