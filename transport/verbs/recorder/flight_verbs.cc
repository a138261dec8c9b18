#include "transport/verbs/recorder/flight_verbs.h"

#include <poll.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "transport/verbs/recorder/describe.h"

namespace faultline::internal {
namespace {

using State = OperationRing::State;

// In place of an opcode, for a flush; `bytes` is then the vendor's error.
constexpr uint8_t kFlushed = UINT8_MAX;

Record PostRecord(uint64_t number, const OperationRing::Operation& post) {
  Record record{.verb = post.verb, .number = static_cast<int64_t>(number) + 1};
  const ObjectKind kind =
      post.verb == Verb::kPostSrqRecv ? ObjectKind::kSrq : ObjectKind::kQp;
  record.arguments.AddObject(KindName(kind), kind, post.object);
  DescribeChain(post.verb, {post.bytes, post.count, post.opcode},
                record.arguments);
  return record;
}

ibv_wc CompletionOf(const OperationRing::Operation& operation) {
  ibv_wc wc{};
  wc.qp_num = operation.count;
  if (operation.opcode == kFlushed) {
    wc.status = IBV_WC_WR_FLUSH_ERR;
    wc.vendor_err = operation.bytes;
  } else {
    wc.opcode = static_cast<ibv_wc_opcode>(operation.opcode);
    wc.byte_len = operation.bytes;
  }
  return wc;
}

}  // namespace

FlightVerbs::FlightVerbs(Backend below, absl::string_view host,
                         size_t operations, size_t gone_objects)
    : RecordingVerbs(*below.verbs, gone_objects),
      ring_(operations),
      platform_(*below.platform),
      start_(platform_.Now()),
      printer_(host, /*process=*/0) {}

template <typename Request>
[[gnu::always_inline]] inline uint64_t FlightVerbs::BeginPost(
    Verb verb, const void* queue, const Request* request) {
  const Chain chain = Chain::Of(request);
  return ring_.Add(
      {queue, verb, chain.opcode, chain.requests, chain.bytes, State::kInCall});
}

[[gnu::always_inline]] inline int FlightVerbs::EndPost(Verb verb,
                                                       uint64_t number,
                                                       int result) {
  if (result != 0) return PostFailed(verb, number, result);
  ring_.SetState(number, State::kDone);
  return 0;
}

[[gnu::cold, gnu::noinline]] int FlightVerbs::PostFailed(Verb verb,
                                                         uint64_t number,
                                                         int result) {
  const int error = ErrnoOf(verb, result);
  const OperationRing::Operation post =
      ring_.Read(number).value_or(OperationRing::Operation{.verb = verb});
  ring_.SetState(number, State::kWithdrawn);
  RecordFailure(PostRecord(number, post), error);
  return result;
}

[[gnu::always_inline]] inline void FlightVerbs::Completed(const void* cq,
                                                          const ibv_wc& wc) {
  if (wc.status != IBV_WC_SUCCESS) return CompletedInError(cq, wc);
  const auto opcode = static_cast<uint8_t>(NumberIn(wc.opcode));
  ring_.Add({cq, Verb::kPollCq, opcode, wc.qp_num, wc.byte_len});
}

[[gnu::cold, gnu::noinline]] void FlightVerbs::CompletedInError(
    const void* cq, const ibv_wc& wc) {
  // A cause must outlast the storm of flushes that follows it.
  if (wc.status != IBV_WC_WR_FLUSH_ERR) return RecordCompletion(cq, wc);
  ring_.Add({cq, Verb::kPollCq, kFlushed, wc.qp_num, wc.vendor_err});
}

int FlightVerbs::PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  const uint64_t number = BeginPost(Verb::kPostSend, qp, wr);
  return EndPost(Verb::kPostSend, number, below().PostSend(qp, wr, bad_wr));
}

int FlightVerbs::WrComplete(ibv_qp* qp, ibv_send_wr* wr) {
  const uint64_t number = BeginPost(Verb::kWrComplete, qp, wr);
  return EndPost(Verb::kWrComplete, number, below().WrComplete(qp, wr));
}

int FlightVerbs::PostRecv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  const uint64_t number = BeginPost(Verb::kPostRecv, qp, wr);
  return EndPost(Verb::kPostRecv, number, below().PostRecv(qp, wr, bad_wr));
}

int FlightVerbs::PostSrqRecv(ibv_srq* srq, ibv_recv_wr* wr,
                             ibv_recv_wr** bad_wr) {
  const uint64_t number = BeginPost(Verb::kPostSrqRecv, srq, wr);
  return EndPost(Verb::kPostSrqRecv, number,
                 below().PostSrqRecv(srq, wr, bad_wr));
}

int FlightVerbs::PollCq(ibv_cq* cq, int max_entries, ibv_wc* wc) {
  const int result = below().PollCq(cq, max_entries, wc);
  if (result < 0) return RecordPoll(Verb::kPollCq, cq, result);
  for (int left = result; left > 0; --left) Completed(cq, *wc++);
  return result;
}

int FlightVerbs::StartPoll(ibv_cq_ex* cq, ibv_wc* wc, WcTimes* times) {
  const int result = below().StartPoll(cq, wc, times);
  if (result != 0) return RecordPoll(Verb::kStartPoll, cq, result);
  Completed(cq, *wc);
  return 0;
}

int64_t FlightVerbs::NowNs() {
  return absl::ToInt64Nanoseconds(platform_.Now() - start_);
}

int64_t FlightVerbs::NextOperation() {
  return static_cast<int64_t>(ring_.Claim()) + 1;
}

void FlightVerbs::OnBegin(const Record& record) {
  history_.Add(record, ring_.end());
  if (record.type != Record::Type::kCall) File(record);
}

void FlightVerbs::OnReturn(const Record& record) { File(record); }

void FlightVerbs::File(const Record& record) {
  ObjectId owner = record.arguments.FirstObject();
  if (record.made.number != 0) owner = record.made;
  if (record.type == Record::Type::kCompletion) {
    const int64_t qp = record.arguments.ValueOr("qp", 0);
    if (qp != 0) owner = {ObjectKind::kQp, qp};
  }
  history_.File(record, objects().Knows(owner) ? owner : ObjectId{});
}

void FlightVerbs::Print(absl::string_view reason, TraceSink& sink) const {
  const std::lock_guard lock(mutex());
  PrintLocked(reason, sink);
}

void FlightVerbs::PrintFromSignalHandler(absl::string_view reason,
                                         TraceSink& sink) const {
  constexpr int kPatienceMs = 200;
  std::unique_lock lock(mutex(), std::defer_lock);
  for (int ms = 0; ms < kPatienceMs && !lock.try_lock(); ++ms) {
    poll(nullptr, 0, 1);
  }
  // Without the lock, the worst outcome is a second fault and a trace that is
  // cut short, in a process that was dying anyway.
  PrintLocked(reason, sink);
}

void FlightVerbs::PrintLocked(absl::string_view reason, TraceSink& sink) const {
  const uint64_t end = ring_.end();
  uint64_t next = end - std::min<uint64_t>(end, ring_.capacity());
  const TraceField fields[] = {
      {"reason", reason},
      {"dropped", history_.dropped() + static_cast<int64_t>(next)}};
  sink.Write({0, printer_.host(), "run", fields});

  int64_t time_ns = 0;
  size_t left = history_.entries().size();  // Ends the loop, come what may.
  for (const auto& [serial, entry] : history_.entries()) {
    if (left-- == 0) break;
    for (; next < entry.operations_before; ++next) {
      PrintOperation(next, time_ns, sink);
    }
    const Record& record = entry.record;
    printer_.PrintBegin(record, sink);
    if (record.returned) printer_.PrintReturn(record, sink);
    time_ns = std::max(record.begin_ns, record.end_ns);
  }
  for (; next < end; ++next) PrintOperation(next, time_ns, sink);
}

void FlightVerbs::PrintOperation(uint64_t number, int64_t time_ns,
                                 TraceSink& sink) const {
  const std::optional<OperationRing::Operation> operation = ring_.Read(number);
  if (!operation) return;
  const bool is_post = operation->verb != Verb::kPollCq;
  Record record = is_post ? PostRecord(number, *operation)
                          : CompletionRecord(operation->object,
                                             CompletionOf(*operation), number);
  if (is_post) objects().Number(record.arguments, number);
  record.begin_ns = record.end_ns = time_ns;
  printer_.PrintBegin(record, sink);
  if (is_post && operation->state == State::kDone) {
    printer_.PrintReturn(record, sink);
  }
}

}  // namespace faultline::internal
