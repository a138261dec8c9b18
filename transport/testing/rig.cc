#include "transport/testing/rig.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cassert>
#include <cstring>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "transport/verbs/opcodes.h"

namespace faultline::internal {
namespace {

absl::string_view BytesOf(const auto& object) {
  return {reinterpret_cast<const char*>(&object), sizeof object};
}

DeviceFacts RoomyDevice() {
  return {.name = "fake0",
          .attr = {.max_qp_wr = 1 << 15,
                   .max_sge = 16,
                   .max_cqe = 1 << 20,
                   .max_srq = 8,
                   .max_srq_wr = 1 << 15}};
}

}  // namespace

Rig::Rig(const RigOptions& options)
    : env_{.verbs = verbs,
           .platform = platform,
           .loop = EventLoop::Create(platform, 1).value(),
           .counters = std::make_shared<ContextCounters>()},
      reaper_(env_, [] {}),
      device_(
          std::make_unique<Device>(reaper_, 0, RoomyDevice(), &context_, &pd_)),
      core_(std::make_unique<ContextCore>(
          Backend{&verbs, &platform}, options.data,
          MemoryRegistry::Hooks{
              .defer =
                  [](const std::function<void()>& function) { function(); },
              .warn = [](absl::string_view) {}})) {
  EXPECT_EQ(CheckDataPathOptions(options.data), absl::OkStatus());
  core_->inbox = this;
  core_->memory.DeviceUp(*device_);
  queues_ = DeviceQueues::Create(*core_, *device_).value();
  peer_->id = EndpointId{1};
  peer_->counters = std::make_shared<EndpointCounters>();
  Connect(options);
}

void Rig::Connect(const RigOptions& options) {
  Admission admission =
      Channel::Admit(*core_, *this, peer_, queues_, core_->layout.table())
          .value();
  traffic_ = std::move(admission.channel);
  std::vector<LaneQp> lanes;
  for (const QpSpec& spec : admission.lanes) {
    FakeQp& qp = qps_[lanes.size()];
    qp.qp_num = 100 + lanes.size();
    qp.srq = spec.srq.get();
    lanes.push_back({&qp, spec.cap});
    lanes.back().cap.max_inline_data =
        std::min(spec.cap.max_inline_data, options.inline_bytes);
  }
  EXPECT_EQ(traffic_->Prepost(lanes), absl::OkStatus());

  Parameters theirs = Parameters::Parse(admission.parameters).value();
  ++theirs.extension->epoch;
  if (options.old_peer) theirs.extension.reset();
  EXPECT_EQ(
      traffic_->Configure({.epoch = 77,
                           .peer_parameters = theirs.Serialize(),
                           .max_message_bytes = options.max_message_bytes}),
      absl::OkStatus());
  if (options.started) traffic_->Start();
}

Rig::~Rig() {
  Quiesce();
  EXPECT_TRUE(core_->operations.AllAreFree());
  traffic_ = nullptr;
  queues_ = nullptr;
  core_->memory.DeviceDown(*device_);
  device_ = nullptr;
  Progress();
  EXPECT_EQ(env_.counters->live_objects.value(), 0);
}

size_t Rig::IndexOf(Flow flow) { return channel().lane(flow).shape.index; }

FakeQp& Rig::qp(Flow flow) { return qps_[IndexOf(flow)]; }

Tracked& Rig::Track(Operation& operation) {
  Tracked& tracked = tracked_.emplace_back();
  tracked.id = operation.id;
  Operations::Accept(
      operation,
      [&tracked](const Completion& result) {
        EXPECT_FALSE(tracked.result.has_value()) << "a second result";
        tracked.result = result;
      },
      *peer_->counters);
  return tracked;
}

Tracked& Rig::Send(absl::string_view payload, bool more) {
  assert(sender().CanSend(kMessages));
  Operation* send = core_->operations.New();
  char* staged =
      sender().StageMessage(kMessages, *send, sizeof(Header) + payload.size());
  std::ranges::copy(payload, staged + sizeof(Header));
  Tracked& tracked = Track(*send);
  sender().SendMessage(kMessages, send, staged, WireKind::kEager, 0, 0, more);
  return tracked;
}

Tracked& Rig::WriteChain(absl::string_view bytes) {
  const absl::Span<ChainedRequest> chain = core_->chain.First(bytes.size());
  for (size_t i = 0; i < bytes.size(); ++i) {
    chain[i].opcode = IBV_WR_RDMA_WRITE;
    chain[i].piece = LocalKey().Entry(&bytes[i], 1);
  }
  Operation* last = core_->operations.New();
  chain.back().CopyTo(*last);
  Tracked& tracked = Track(*last);
  sender().SubmitChain(channel().lane(kOneSided), chain.first(chain.size() - 1),
                       last);
  return tracked;
}

void Rig::Inject(absl::string_view payload) {
  if (sender().CanSendInline(payload.size())) {
    return sender().InjectMessage(core_->inline_message, 0, 0, payload.data(),
                                  payload.size());
  }
  assert(sender().CanSend(kMessages));
  Operation* send = core_->operations.New();
  char* staged =
      sender().StageMessage(kMessages, *send, sizeof(Header) + payload.size());
  std::ranges::copy(payload, staged + sizeof(Header));
  Operations::Accept(*send, nullptr, *peer_->counters);
  sender().SendMessage(kMessages, send, staged, WireKind::kEager, 0, 0,
                       /*more=*/false);
}

void Rig::SendRts(Operation* send) {
  Operation* carrier = core_->operations.New();
  char* staged = sender().StageMessage(kMessages, *carrier, kEagerOverhead);
  const RtsBody rts = {send->size, send->id};
  std::memcpy(staged + sizeof(Header), &rts, sizeof rts);
  channel().rendezvous().AwaitCts(send);
  sender().SendMessage(kMessages, carrier, staged, WireKind::kRts, 0, 0,
                       /*more=*/false);
}

Tracked& Rig::SendLarge(absl::string_view payload) {
  Operation* send = core_->operations.New();
  Tracked& tracked = Track(*send);
  tracked.buffer = std::string(payload);
  send->data = tracked.buffer.data();
  send->size = payload.size();
  send->zero_copy = true;
  EXPECT_EQ(sender().Pin(*send, /*writing=*/false), absl::OkStatus());
  SendRts(send);
  return tracked;
}

uint64_t Rig::InjectLarge(absl::string_view payload) {
  Operation* send = core_->operations.New();
  send->data = sender().StageInBlock(*send, payload.size(), BufferUse::kParked);
  send->size = payload.size();
  send->local_key = {send->block.lkey};
  std::ranges::copy(payload, send->data);
  Operations::Accept(*send, nullptr, *peer_->counters);
  SendRts(send);
  return send->id;
}

Tracked& Rig::ReceiveLarge(uint64_t rts_id, size_t size) {
  Operation* receive = core_->operations.New();
  Tracked& tracked = Track(*receive);
  tracked.buffer.resize(size);
  receive->harmless = true;
  receive->data = tracked.buffer.data();
  receive->size = receive->result.length = size;
  receive->rts_id = rts_id;
  EXPECT_EQ(channel().rendezvous().Receive(receive), absl::OkStatus());
  Progress();
  return tracked;
}

Tracked& Rig::AddBarrier() {
  Operation* barrier = core_->operations.New();
  Tracked& tracked = Track(*barrier);
  sender().barriers().AddBarrier(barrier);
  return tracked;
}

std::string Rig::Frame(Flow flow, WireKind kind, uint64_t tag,
                       absl::string_view body) {
  const Terms& terms = channel().terms();
  const Trailer trailer = {peer_sent_[IndexOf(flow)]++, terms.receive_epoch};
  const Header header = {
      .epoch = trailer.epoch,
      .sequence = static_cast<uint16_t>(trailer.count),
      .kind = kind,
      .length = static_cast<uint32_t>(sizeof(Header) + body.size() +
                                      terms.trailer_bytes),
      .tag = tag};
  return absl::StrCat(BytesOf(header), body,
                      BytesOf(trailer).substr(0, terms.trailer_bytes));
}

void Rig::PeerSends(absl::string_view payload) {
  Complete({Land(kMessages, Eager(payload))});
}

void Rig::PeerSends(WireKind kind, uint64_t tag, const Control& control) {
  Control body = control;
  std::ranges::copy(peer_sent_, body.sent);
  Complete({Land(kControl, Frame(kControl, kind, tag, BytesOf(body)))});
}

ibv_wc Rig::Land(Flow flow, absl::string_view bytes) {
  std::deque<PostedReceive>& receives = qp(flow).receives();
  if (receives.empty()) {
    ADD_FAILURE() << "no receive is posted";
    return {};
  }
  const ibv_wc completion = {.wr_id = receives.front().wr_id,
                             .opcode = IBV_WC_RECV,
                             .byte_len = static_cast<uint32_t>(bytes.size()),
                             .qp_num = qp(flow).qp_num};
  for (const ibv_sge& piece : receives.front().pieces) {
    bytes.remove_prefix(bytes.copy(MemoryOf(piece), piece.length));
  }
  EXPECT_TRUE(bytes.empty()) << "the receive is too small";
  receives.pop_front();
  return completion;
}

ibv_wc Rig::LandPart(absl::string_view bytes) {
  ibv_wc completion = Land(kPayloads, bytes);
  completion.wc_flags = IBV_WC_WITH_IMM;
  completion.imm_data =
      htonl(channel().terms().receive_epoch + peer_sent_[IndexOf(kPayloads)]++);
  return completion;
}

ibv_wc Rig::LandSignal(uint32_t cookie) {
  ++peer_sent_[IndexOf(kSignals)];
  ibv_wc completion = Land(kSignals, "");
  completion.wc_flags = IBV_WC_WITH_IMM;
  completion.imm_data = htonl(cookie);
  return completion;
}

ibv_wc Rig::Ack(Flow flow, size_t index) {
  const PostedSend& send = qp(flow).sends.at(index);
  return {.wr_id = send.wr_id,
          .opcode = CompletionOpcode(send.opcode),
          .qp_num = qp(flow).qp_num};
}

void Rig::AckAll(Flow flow) {
  std::vector<ibv_wc> completions;
  for (size_t& next = acked_[IndexOf(flow)]; next < qp(flow).sends.size();
       ++next) {
    if (qp(flow).sends[next].signalled()) {
      completions.push_back(Ack(flow, next));
    }
  }
  Complete(completions);
}

void Rig::Complete(const std::vector<ibv_wc>& completions) {
  for (absl::Span<const ibv_wc> left = completions; !left.empty();) {
    const WorkId id(left.front().wr_id);
    size_t taken = 1;
    if (id.queue() == WorkId::kShared) {
      const int index = SharedReceives::LaneOf(id);
      if (const char* buffer = queues_->srq(index)->Take(id)) {
        channel().receiver().OnSharedCompletion(*channel().lanes()[index],
                                                left.front(), buffer);
        EXPECT_EQ(queues_->srq(index)->Replenish(), absl::OkStatus());
      }
    } else if (Lane* lane = core_->lanes.Find(id); lane == nullptr) {
      ADD_FAILURE() << "the completion is for no lane";
    } else if (id.queue() == WorkId::kSend) {
      taken = sender().OnCompletions(*lane, left);
    } else {
      taken = channel().receiver().OnCompletions(*lane, left);
    }
    left.remove_prefix(taken);
  }
  Progress();
}

void Rig::Progress() {
  while (Channel* awake = core_->awake.PopFront()) awake->Service();
  core_->operations.RunReady();
  while (env_.loop->next_deadline() != absl::InfiniteFuture() &&
         !reaper_.DescribeOldest().empty()) {
    env_.loop->Run();
    env_.loop->RunStrandedWork();
  }
  core_->operations.RunReady();
}

void Rig::Stop() {
  if (!std::exchange(stopped_, true)) traffic_->Stop();
}

void Rig::Fence() {
  Stop();
  if (!std::exchange(fenced_, true)) traffic_->Collect(/*fenced=*/true);
  Progress();
}

void Rig::Conclude() {
  Stop();
  if (!std::exchange(concluded_, true)) {
    traffic_->Conclude(absl::AbortedError("the connection failed"));
  }
  Progress();
}

void Rig::Quiesce() {
  Fence();
  Conclude();
  if (!std::exchange(quiesced_, true)) traffic_->Quiesced();
  Progress();
}

void Rig::Established() {
  told.emplace_back("established");
  if (starts_late) traffic_->Start();
}

void Rig::OnEager(Channel& channel, const char* messages, size_t stride,
                  size_t count) {
  for (size_t i = 0; i < count; ++i, messages += stride) {
    const auto header = FieldAt<Header>(messages, 0);
    OnMessage(channel, header,
              {messages + sizeof header,
               header.length - sizeof header - channel.terms().trailer_bytes});
  }
}

void Rig::OnMessage(Channel& channel, const Header& /*header*/,
                    absl::string_view body) {
  delivered.emplace_back(body);
  channel.ReturnCredit(kMessages);
}

void Rig::OnCookie(Channel& channel, Flow flow, uint32_t cookie) {
  delivered.push_back(absl::StrCat("cookie ", cookie));
  channel.ReturnCredit(flow);
}

}  // namespace faultline::internal
