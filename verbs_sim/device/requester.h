// The half of a QP that runs its send queue.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_REQUESTER_H_
#define FAULTLINE_VERBS_SIM_DEVICE_REQUESTER_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>

#include "verbs_sim/device/packet.h"
#include "verbs_sim/device/work.h"
#include "verbs_sim/wire/ring.h"
#include "verbs_sim/world/event_queue.h"

namespace faultline::sim::nic {

// PSNs are kept in 64 bits here, and cut to 24 on the wire. requester.cc sends
// and completes; requester_acks.cc handles what comes back, or does not.
class Requester {
 public:
  explicit Requester(Qp& qp) : qp_(qp) {}

  // Posting. Fill in what Append returns, then ring.
  uint64_t slots_used() const {
    return finished_ - freed_ + queue_.size() + lost_;
  }
  SendRequest& Append() {
    if (!queue_.has_slots()) BorrowSlots();
    return queue_.Append();
  }
  void TakeBack() { queue_.PopBack(); }
  // Forgets the newest request, whose slot stays taken.
  void Lose() {
    TakeBack();
    ++lost_;
  }
  void RingDoorbell();
  void FreeSlots(uint64_t finished) {
    if (finished > freed_) freed_ = finished;
  }

  // State changes.
  void SetPsn(uint32_t psn);
  void RefillRetries();
  void Halt();
  void Reset();
  // Completes the oldest request as flushed. False if there is none.
  bool FlushOne();

  // An acknowledgement or a response.
  void Receive(const Packet& packet);
  // Resumes the retries that OnRetryTimer suspended.
  void Unpark();

  const Ring<SendRequest>& queue() const { return queue_; }
  uint32_t next_psn() const { return assigned_ & kPsnMask; }
  bool mid_request() const {
    return !queue_.empty() && queue_.front().stage == Stage::kStarted;
  }

 private:
  enum class Waiting : uint8_t { kNo, kRnrTimer, kParked };

  void BorrowSlots();
  void Run();
  bool MayStart(SendRequest& request);
  [[gnu::noinline]] void OfferToFaults(SendRequest& request);
  void AssignPsns(SendRequest& request);
  bool StartWhole(SendRequest& request);
  [[gnu::noinline]] void SendPacket(SendRequest& request);
  void Describe(const SendRequest& request, Packet& packet) const;
  void RunAt(Nanos time);
  void Finish(ibv_wc_status status, uint32_t vendor_err = 0);
  void Fail(ibv_wc_status status, const std::string& reason);
  [[gnu::cold, gnu::noinline]] void FailAsMarked();

  bool AcknowledgeBefore(uint64_t psn);
  void Advance(uint64_t psn);
  void TakeResponse(const Packet& packet);
  void TakeNak(uint8_t syndrome);
  void TakeRnrNak(uint8_t timer_code);
  void Retry(const char* cause);
  void GoBack();
  void RestartAckTimer();
  void OnRetryTimer();
  bool PeerStillLacksReceive() const;

  Qp& qp_;
  Ring<SendRequest> queue_;  // Not yet finished.
  uint32_t cursor_ = 0;      // The request that has the next packet to send.
  uint32_t lost_ = 0;
  uint64_t finished_ = 0;
  uint64_t freed_ = 0;

  // unacknowledged_ <= next_ <= sent_ <= assigned_.
  uint64_t unacknowledged_ = 0;
  uint64_t next_ = 0;
  uint64_t sent_ = 0;
  uint64_t assigned_ = 0;

  uint8_t reads_outstanding_ = 0;
  uint8_t retries_left_ = 0;
  uint8_t rnr_retries_left_ = 0;
  bool went_back_ = false;  // And nothing has been acknowledged since.
  Waiting waiting_ = Waiting::kNo;
  Nanos rnr_time_ = 0;
  Nanos rnr_delay_ = 0;
  Nanos last_departure_ = 0;
  Nanos last_arrival_ = 0;
  MemberTimer<Requester, &Requester::Run> run_timer_{*this};
  MemberTimer<Requester, &Requester::OnRetryTimer> retry_timer_{*this};
};

// Ends `request` with `status` once every earlier request has finished.
[[gnu::cold, gnu::noinline]] void MarkFailed(SendRequest& request,
                                             ibv_wc_status status,
                                             std::string reason);

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_REQUESTER_H_
