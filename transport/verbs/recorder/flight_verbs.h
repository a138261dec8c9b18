// The table of a flight recorder. Posts, good completions and flushes take a
// fast path into a ring; all else is recorded as for any trace.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_FLIGHT_VERBS_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_FLIGHT_VERBS_H_

#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "transport/platform/backend.h"
#include "transport/verbs/recorder/history.h"
#include "transport/verbs/recorder/operation_ring.h"
#include "transport/verbs/recorder/record.h"
#include "transport/verbs/recorder/recording_verbs.h"
#include "transport/verbs/trace_event.h"

namespace faultline::internal {

// Any thread may call.
class FlightVerbs final : public RecordingVerbs {
 public:
  FlightVerbs(Backend below, absl::string_view host, size_t operations,
              size_t gone_objects);

  int PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) override;
  int WrComplete(ibv_qp* qp, ibv_send_wr* wr) override;
  int PostRecv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) override;
  int PostSrqRecv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) override;
  int PollCq(ibv_cq* cq, int max_entries, ibv_wc* wc) override;
  int StartPoll(ibv_cq_ex* cq, ibv_wc* wc, WcTimes* times) override;

  // Writes all that is kept, oldest first, without allocating.
  void Print(absl::string_view reason, TraceSink& sink) const;
  // The same, but waits only a moment for other threads, since the signal may
  // have stopped one in the middle of the recorder.
  void PrintFromSignalHandler(absl::string_view reason, TraceSink& sink) const;

 private:
  int64_t NowNs() override;
  uint64_t Operations() override { return ring_.end(); }
  int64_t NextOperation() override;
  void OnBegin(const Record& record) override;
  void OnReturn(const Record& record) override;
  void OnForgotten(ObjectId id) override { history_.Forget(id); }

  // Each has a fast path, inlined, for one request or one good completion.
  template <Verb kVerb, auto kMethod, typename Queue, typename Request,
            typename... Rest>
  int Post(Queue* queue, Request* request, Rest... rest);
  template <Verb kVerb, auto kMethod, typename Queue, typename Request,
            typename... Rest>
  int PostChain(Queue* queue, Request* request, Rest... rest);
  void Completed(const void* cq, const ibv_wc& wc);
  int CompletedMany(const void* cq, const ibv_wc* wc, int count);

  void PrintLocked(absl::string_view reason, TraceSink& sink) const;
  void PrintOperation(uint64_t number, int64_t time_ns, TraceSink& sink) const;

  OperationRing ring_;
  Platform& platform_;
  const absl::Time start_;
  const RecordPrinter printer_;
  History history_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_FLIGHT_VERBS_H_
