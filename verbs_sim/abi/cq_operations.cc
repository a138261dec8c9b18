// ibv_cq_ex: the readers answer from the completion that StartPoll last took.
#include <cerrno>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "transport/platform/tsan.h"
#include "verbs_sim/abi/operations.h"
#include "verbs_sim/abi/table.h"

namespace faultline::abi {
namespace {

struct TimedWc {
  ibv_wc wc = {};
  WcTimes times;
};

struct WcCursor {
  std::mutex polling;  // From ibv_start_poll to ibv_end_poll.
  bool open = false;
  TimedWc current;
};

struct WcCursors {
  std::mutex mutex;
  std::unordered_map<const void*, WcCursor> by_cq;
};

WcCursors& TheCursors() {
  static WcCursors* const cursors = faultline::internal::NewStatic<WcCursors>();
  return *cursors;
}

WcCursor& CursorOf(const ibv_cq_ex* cq) {
  WcCursors& cursors = TheCursors();
  std::lock_guard lock(cursors.mutex);
  return cursors.by_cq[cq];
}

void ForgetCq(const ibv_cq_ex* cq) {
  WcCursors& cursors = TheCursors();
  std::lock_guard lock(cursors.mutex);
  cursors.by_cq.erase(cq);
}

void MoveTo(ibv_cq_ex* cq, const TimedWc& completion) {
  CursorOf(cq).current = completion;
  cq->wr_id = completion.wc.wr_id;
  cq->status = completion.wc.status;
}

int StartPolling(ibv_cq_ex* cq, ibv_poll_cq_attr* attr) {
  if (attr != nullptr && attr->comp_mask != 0) return EINVAL;
  TimedWc first;
  const int error = TableFor(cq).StartPoll(cq, &first.wc, &first.times);
  if (error != 0) return error;
  WcCursor& cursor = CursorOf(cq);
  cursor.polling.lock();
  cursor.open = true;
  MoveTo(cq, first);
  return 0;
}

int PollNext(ibv_cq_ex* cq) {
  TimedWc next;
  const int error = TableFor(cq).StartPoll(cq, &next.wc, &next.times);
  if (error == 0) MoveTo(cq, next);
  return error;
}

void EndPolling(ibv_cq_ex* cq) {
  WcCursor& cursor = CursorOf(cq);
  if (!cursor.open) return;
  cursor.open = false;
  cursor.polling.unlock();
}

template <typename Result, auto kField>
Result ReadField(ibv_cq_ex* cq) {
  return CursorOf(cq).current.wc.*kField;
}

}  // namespace

void AdoptCq(ibv_cq_ex& ex) {
  ForgetCq(&ex);  // One that lay here may have died mid-poll.
  ex.start_poll = &StartPolling;
  ex.next_poll = &PollNext;
  ex.end_poll = &EndPolling;
  ex.read_opcode = &ReadField<ibv_wc_opcode, &ibv_wc::opcode>;
  ex.read_vendor_err = &ReadField<uint32_t, &ibv_wc::vendor_err>;
  ex.read_byte_len = &ReadField<uint32_t, &ibv_wc::byte_len>;
  ex.read_qp_num = &ReadField<uint32_t, &ibv_wc::qp_num>;
  ex.read_src_qp = &ReadField<uint32_t, &ibv_wc::src_qp>;
  ex.read_wc_flags = &ReadField<unsigned int, &ibv_wc::wc_flags>;
  ex.read_slid = &ReadField<uint32_t, &ibv_wc::slid>;
  ex.read_sl = &ReadField<uint8_t, &ibv_wc::sl>;
  ex.read_dlid_path_bits = &ReadField<uint8_t, &ibv_wc::dlid_path_bits>;
  ex.read_imm_data = [](ibv_cq_ex* cq) {
    return CursorOf(cq).current.wc.imm_data;
  };
  ex.read_completion_ts = [](ibv_cq_ex* cq) {
    return CursorOf(cq).current.times.completion_ts;
  };
  ex.read_completion_wallclock_ns = [](ibv_cq_ex* cq) {
    return CursorOf(cq).current.times.completion_wallclock_ns;
  };
  // The table has no VLANs, flows or tag matching.
  ex.read_cvlan = [](ibv_cq_ex*) { return uint16_t{0}; };
  ex.read_flow_tag = [](ibv_cq_ex*) { return uint32_t{0}; };
  ex.read_tm_info = [](ibv_cq_ex*, ibv_wc_tm_info* info) { *info = {}; };
}

}  // namespace faultline::abi
