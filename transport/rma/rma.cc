#include "transport/rma/rma.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"

namespace faultline::internal {
namespace {

// Where a request goes.
struct RemoteRange {
  Channel* channel;
  uint64_t address;
  uint32_t rkey;
};

// Whether `length` bytes at `target` can be reached now.
inline bool Reach(Peer& peer, RemoteTarget target, size_t length, int access,
                  RemoteRange& aimed) {
  aimed.channel = peer.sending;
  if (aimed.channel == nullptr) return false;
  const Parameters& theirs = aimed.channel->terms().peer;
  return theirs.windows[kOneSided] != 0 &&
         MemoryRegistry::Locate(target.key, theirs.domain, target.offset,
                                length, access, aimed.address, aimed.rkey) &&
         aimed.channel->lane(kOneSided).sends.HasRoom();
}

// Why Reach said no.
absl::Status Unreachable(const ContextCore& core, Peer& peer,
                         RemoteTarget target, size_t length, int access) {
  if (!core.options.one_sided) {
    return absl::FailedPreconditionError("one_sided is off in this context");
  }
  if (peer.sending == nullptr) return core.NotReady(peer);
  const Parameters& theirs = peer.sending->terms().peer;
  if (theirs.windows[kOneSided] == 0) {
    return absl::FailedPreconditionError("one_sided is off at the peer");
  }
  RemoteRange aimed;
  if (!MemoryRegistry::Locate(target.key, theirs.domain, target.offset, length,
                              access, aimed.address, aimed.rkey)) {
    return MemoryRegistry::KeyError(target.key, target.offset, length, access);
  }
  return core.TryAgain(peer);
}

absl::Status UseInPlace(Channel& channel, Operation& operation,
                        const ConstBuffer& buffer, bool writing) {
  operation.UseInPlace(buffer);
  return channel.sender().Pin(operation, writing);
}

// The slower half of PrepareWrite.
absl::Status PrepareLargeWrite(ContextCore& core, const RemoteRange& aimed,
                               Operation& request, Operation& owner,
                               const ConstBuffer& data, bool injected) {
  Channel& channel = *aimed.channel;
  if (!core.memory.Allows(data, /*writing=*/false)) {
    return core.memory.BufferError(data);
  }
  const Registration* region = MemoryRegistry::Of(data);
  const bool can_copy = data.size() <= channel.terms().eager_limit &&
                        !MemoryRegistry::IsDeviceMemory(region);
  if (data.size() == 0) {
    Sender::ClearSgList(request);
  } else if (can_copy && (injected || region == nullptr)) {
    char* staged = channel.sender().StageInBlock(request, data.size());
    if (staged == nullptr) return channel.sender().Refusal();
    std::memcpy(staged, data.data(), data.size());
  } else if (injected) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a put with no callback must be host memory of at most ",
        channel.terms().eager_limit, " bytes; this is ", data.size()));
  } else {
    absl::Status status = UseInPlace(channel, owner, data, /*writing=*/false);
    if (!status.ok()) return status;
    channel.sender().SetRemoteTarget(channel.lane(kOneSided), request, owner,
                                     IBV_WR_RDMA_WRITE, data.size(),
                                     aimed.address, aimed.rkey);
  }
  return absl::OkStatus();
}

// Makes `request` the last write of `data`: inline, from a send buffer, or from
// where it is, which `owner` then holds. Queues nothing if it fails.
inline absl::Status PrepareWrite(ContextCore& core, const RemoteRange& aimed,
                                 Operation& request, Operation& owner,
                                 const ConstBuffer& data, bool injected) {
  Lane& lane = aimed.channel->lane(kOneSided);
  request.opcode = IBV_WR_RDMA_WRITE;
  request.wr.rdma = {aimed.address, aimed.rkey};
  // Sizes from 1 to the limit.
  if (data.size() - 1 >= lane.inline_bytes ||
      !core.memory.AllowsCopyFrom(data)) {
    return PrepareLargeWrite(core, aimed, request, owner, data, injected);
  }
  std::memcpy(aimed.channel->sender().Stage(lane, request, data.size()),
              data.data(), data.size());
  return absl::OkStatus();
}

}  // namespace

absl::Status StartPut(ContextCore& core, Peer& peer, const ConstBuffer& data,
                      RemoteTarget target, Callback&& done,
                      const OperationOptions& options) {
  RemoteRange aimed;
  if (!Reach(peer, target, data.size(), IBV_ACCESS_REMOTE_WRITE, aimed))
      [[unlikely]] {
    return Unreachable(core, peer, target, data.size(),
                       IBV_ACCESS_REMOTE_WRITE);
  }
  Channel& channel = *aimed.channel;
  Operation* put = core.operations.New();
  if (absl::Status status = PrepareWrite(core, aimed, *put, *put, data, !done);
      !status.ok()) [[unlikely]] {
    channel.sender().Discard(put);
    return status;
  }
  core.operations.Accept(*put, std::move(done), options, *peer.counters);
  peer.counters->bytes_sent.Add(static_cast<int64_t>(data.size()));
  channel.sender().Submit(channel.lane(kOneSided), put, options.more);
  return absl::OkStatus();
}

absl::Status StartPutAndNotify(ContextCore& core, Peer& peer,
                               const ConstBuffer& data, RemoteTarget target,
                               uint32_t cookie, Callback&& done,
                               const OperationOptions& options) {
  RemoteRange aimed;
  if (!Reach(peer, target, data.size(), IBV_ACCESS_REMOTE_WRITE, aimed) ||
      !aimed.channel->sender().CanSend(kOneSided)) {
    return Unreachable(core, peer, target, data.size(),
                       IBV_ACCESS_REMOTE_WRITE);
  }
  Sender& sender = aimed.channel->sender();
  Lane& lane = aimed.channel->lane(kOneSided);
  // On a pooled lane a message follows the write, since only a header can show
  // that a completion from an SRQ is of this connection.
  Operation* put = core.operations.New();
  Operation* write = lane.pooled() ? core.operations.New() : put;
  char* staged = lane.pooled()
                     ? sender.StageMessage(kOneSided, *put, sizeof(Header))
                     : nullptr;
  absl::Status status =
      lane.pooled() && staged == nullptr
          ? sender.Refusal()
          : PrepareWrite(core, aimed, *write, *put, data, !done);
  if (!status.ok()) {
    if (write != put) sender.Discard(write);
    sender.Discard(put);
    return status;
  }
  core.operations.Accept(*put, std::move(done), options, *peer.counters);
  peer.counters->bytes_sent.Add(static_cast<int64_t>(data.size()));
  if (write == put) {
    put->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    sender.SendImmediate(kOneSided, put, cookie, options.more);
  } else {
    put->touched = true;
    lane.sends.Add(write);
    sender.SendMessage(kOneSided, put, staged, WireKind::kNotification, 0,
                       cookie, options.more);
  }
  return absl::OkStatus();
}

absl::Status StartGet(ContextCore& core, Peer& peer, const Buffer& buffer,
                      RemoteTarget target, Callback&& done,
                      const OperationOptions& options) {
  if (!done) return absl::InvalidArgumentError("a get needs a callback");
  if (!core.memory.Allows(buffer, /*writing=*/true)) {
    return core.memory.BufferError(buffer);
  }
  const size_t size = buffer.size();
  RemoteRange aimed;
  if (!Reach(peer, target, size, IBV_ACCESS_REMOTE_READ, aimed)) {
    return Unreachable(core, peer, target, size, IBV_ACCESS_REMOTE_READ);
  }
  Channel& channel = *aimed.channel;
  Lane& lane = channel.lane(kOneSided);
  Operation* get = core.operations.New();
  get->harmless = true;
  get->opcode = IBV_WR_RDMA_READ;
  get->wr.rdma = {aimed.address, aimed.rkey};
  absl::Status status;
  if (size == 0) {
    Sender::ClearSgList(*get);
  } else if (MemoryRegistry::Of(buffer) == nullptr &&
             size <= channel.terms().eager_limit) {
    // A copy costs less than a registration.
    if (channel.sender().StageInBlock(*get, size) == nullptr)
      status = channel.sender().Refusal();
    get->reads_into_block = true;
    get->data = static_cast<char*>(buffer.data());
    get->size = size;
  } else if (status = UseInPlace(channel, *get, buffer, /*writing=*/true);
             status.ok()) {
    channel.sender().SetRemoteTarget(lane, *get, *get, IBV_WR_RDMA_READ, size,
                                     aimed.address, aimed.rkey);
  }
  if (!status.ok()) {
    channel.sender().Discard(get);
    return status;
  }
  core.operations.Accept(*get, std::move(done), options, *peer.counters);
  peer.counters->bytes_received.Add(static_cast<int64_t>(size));
  channel.sender().Submit(lane, get, options.more);
  return absl::OkStatus();
}

absl::Status StartAtomic(ContextCore& core, Peer& peer,
                         const AtomicRequest& atomic, RemoteTarget target,
                         Callback&& done, const OperationOptions& options) {
  constexpr size_t kWord = sizeof(uint64_t);
  RemoteRange aimed;
  if (!Reach(peer, target, kWord, IBV_ACCESS_REMOTE_ATOMIC, aimed)) {
    return Unreachable(core, peer, target, kWord, IBV_ACCESS_REMOTE_ATOMIC);
  }
  Channel& channel = *aimed.channel;
  if (!channel.terms().has_atomics) {
    return absl::UnimplementedError(
        "this device, or the peer's, has no atomics");
  }
  if (aimed.address % kWord != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the word at offset ", target.offset, " is not aligned to 8 bytes"));
  }
  Operation* request = core.operations.New();
  if (channel.sender().StageInBlock(*request, kWord) == nullptr) {
    channel.sender().Discard(request);
    return channel.sender().Refusal();
  }
  request->opcode = atomic.opcode;
  request->wr.atomic = {aimed.address, atomic.compare_or_add, atomic.swap,
                        aimed.rkey};
  request->reads_into_block = static_cast<bool>(done);
  request->data = reinterpret_cast<char*>(&request->result.value);
  request->size = kWord;
  core.operations.Accept(*request, std::move(done), options, *peer.counters);
  channel.sender().Submit(channel.lane(kOneSided), request, options.more);
  return absl::OkStatus();
}

absl::Status StartSignal(ContextCore& core, Peer& peer, uint32_t cookie,
                         Callback&& done, const OperationOptions& options) {
  if (peer.sending == nullptr) return core.NotReady(peer);
  Sender& sender = peer.sending->sender();
  if (!sender.CanSend(kSignals)) return core.TryAgain(peer);
  const bool pooled = peer.sending->lane(kSignals).pooled();
  Operation* signal = core.operations.New();
  char* staged =
      pooled ? sender.StageMessage(kSignals, *signal, sizeof(Header)) : nullptr;
  if (pooled && staged == nullptr) {
    sender.Discard(signal);
    return sender.Refusal();
  }
  core.operations.Accept(*signal, std::move(done), options, *peer.counters);
  if (pooled) {
    sender.SendMessage(kSignals, signal, staged, WireKind::kSignal, 0, cookie,
                       options.more);
  } else {
    signal->opcode = IBV_WR_SEND_WITH_IMM;
    Sender::ClearSgList(*signal);
    sender.SendImmediate(kSignals, signal, cookie, options.more);
  }
  return absl::OkStatus();
}

}  // namespace faultline::internal
