// The half of a QP that serves its peer's requests.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_RESPONDER_H_
#define FAULTLINE_VERBS_SIM_DEVICE_RESPONDER_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>

#include "verbs_sim/device/cqe_data.h"
#include "verbs_sim/device/packet.h"
#include "verbs_sim/device/work.h"
#include "verbs_sim/wire/ring.h"
#include "verbs_sim/world/event_queue.h"

namespace faultline::sim::nic {

// responder.cc checks and executes requests; responder_replies.cc answers them.
class Responder {
 public:
  explicit Responder(Qp& qp) : qp_(qp) {}

  void Receive(const Packet& packet);

  // Whether a message that starts at `psn` would be served at once.
  bool IsIdleAt(uint64_t psn) const {
    return PsnDistance(psn, expected_) == 0 && message_ == Message::kNone &&
           replies_.empty() && !has_claim_;
  }
  // Accounts for a valid message whose bytes have already been moved.
  void AcceptWhole(const SendRequest& request, Qp& sender);
  // What the next receive's completion carries.
  CqeData& cqe_data() { return cqe_data_; }
  [[gnu::noinline]] void AcknowledgeWhole(ibv_wr_opcode operation,
                                          const Qp& sender);
  // Goes to ERR as if it had sent this NAK.
  void FailWith(Syndrome nak, const std::string& reason);

  // State changes.
  void SetPsn(uint32_t psn) { expected_ = psn & kPsnMask; }
  void Halt();
  void Reset();
  // Completes the oldest receive as flushed. False if there is none.
  bool FlushOne();

  uint32_t expected_psn() const { return expected_; }
  uint32_t msn() const { return msn_ & kPsnMask; }
  // The receive that a message has begun to fill, or null.
  const RecvRequest* claim() const { return has_claim_ ? &claim_ : nullptr; }

 private:
  enum class Route : uint8_t { kDma, kCqe };
  enum class Message : uint8_t { kNone, kSend, kWrite };

  // Why a request is not executed. With a status, its receive fails too.
  struct Objection {
    uint8_t syndrome;
    std::string reason;
    ibv_wc_status receive_status = IBV_WC_SUCCESS;
    uint32_t vendor_err = 0;
  };
  using Verdict = std::optional<Objection>;

  // For a read, `headers` describes what is still to be sent.
  struct Reply {
    Headers headers;
    uint64_t requester = 0;  // Its incarnation.
    bool repeated = false;
  };

  // A read or an atomic that may be asked for again.
  struct Served {
    uint32_t psn = 0;
    uint32_t packets = 0;
    uint64_t found = 0;
    ibv_wr_opcode operation = IBV_WR_RDMA_READ;
  };

  bool IsInSequence(const Packet& packet);
  Verdict Serve(const Packet& packet);
  Verdict CheckOpcode(const Packet& packet) const;
  Verdict CheckLength(const Packet& packet) const;
  Verdict Claim(const Packet& packet);
  void TakeReceive();
  Verdict ServeSend(const Packet& packet);
  Verdict ServeWrite(const Packet& packet);
  Verdict ServeFetch(const Packet& packet);
  Verdict Fill(uint64_t offset, const void* bytes, uint64_t length,
               Route route = Route::kDma);
  void ServeDatagram(const Packet& packet);
  void Reject(const Packet& packet, const Objection& objection);
  void NoteFirstPacket();
  void FinishMessage(const Headers& last, uint32_t source_qpn);
  void Complete(const ibv_wc& wc, bool solicited);

  void Acknowledge(const Packet& request, uint8_t syndrome, uint32_t psn);
  void Respond(const Packet& request, uint64_t found, bool repeated);
  void Repeat(const Packet& request);
  void Queue(const Reply& reply);
  void SendReplies();
  void SendReplyPacket();

  Qp& qp_;
  uint32_t expected_ = 0;
  uint32_t msn_ = 0;
  bool nak_sent_ = false;  // And the expected packet has not come since.
  bool heard_from_peer_ = false;
  bool has_claim_ = false;
  Message message_ = Message::kNone;
  Ring<Reply> replies_;

  // The message in progress.
  uint32_t write_key_ = 0;
  uint32_t write_length_ = 0;
  uint64_t write_address_ = 0;
  uint64_t received_ = 0;
  RecvRequest claim_;
  CqeData cqe_data_;

  Ring<Served> served_;
  Nanos last_departure_ = 0;
  Nanos last_arrival_ = 0;
  MemberTimer<Responder, &Responder::SendReplies> reply_timer_{*this};
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_RESPONDER_H_
