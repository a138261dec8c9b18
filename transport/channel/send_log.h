// What an endpoint has sent, over all its connections.
#ifndef FAULTLINE_TRANSPORT_CHANNEL_SEND_LOG_H_
#define FAULTLINE_TRANSPORT_CHANNEL_SEND_LOG_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "transport/channel/wire.h"

namespace faultline::internal {

class SendLog {
 public:
  void NoteMessage(uint64_t tag, uint32_t context) {
    latest_[sent_[kMessages]++ % SendHistory::kMostLabels] = {tag, context};
  }
  // A signal or a notification.
  void NoteCookie(Flow flow) { ++sent_[flow]; }

  uint64_t sent(Flow flow) const { return sent_[flow]; }
  // All but the last `doubtful` have been acknowledged.
  void Confirm(Flow flow, uint64_t doubtful) {
    confirmed_[flow] = sent_[flow] - doubtful;
  }

  SendHistory Summarize(uint64_t endpoint) const {
    SendHistory history = {endpoint, sent_, confirmed_};
    const uint64_t end = sent_[kMessages];
    for (uint64_t i = end - std::min<uint64_t>(end, latest_.size()); i < end;
         ++i) {
      history.latest.push_back(latest_[i % latest_.size()]);
    }
    return history;
  }

 private:
  std::array<uint64_t, kMatchedFlows> sent_ = {};
  std::array<uint64_t, kMatchedFlows> confirmed_ = {};
  std::array<Label, SendHistory::kMostLabels> latest_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_CHANNEL_SEND_LOG_H_
