// The verbs that post requests, and take completions and events.
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <type_traits>

#include "transport/verbs/events.h"
#include "verbs_sim/remote/remote_verbs.h"

namespace faultline::sim::remote {
namespace {

// Above any profile's limit. The simulator refuses a longer list unread.
constexpr int kMaxEntries = 256;
constexpr int kMaxCompletions = 65536;

bool NamesObject(ibv_event_type type) {
  const EventElement element = ElementOfEvent(type);
  return element != EventElement::kNone && element != EventElement::kPort;
}

// Some providers read the first entry of an empty list. For the others, its
// pointer may well dangle, so the kernel does the reading.
ibv_sge* LendFirstEntry(RemoteCall& call, ibv_sge* list) {
  const auto room = call.Reserve<ibv_sge>();
  if (room.here == nullptr) return nullptr;
  const iovec to = {room.here, sizeof(ibv_sge)};
  const iovec from = {list, sizeof(ibv_sge)};
  const int saved_errno = errno;
  const ssize_t bytes = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  const bool forbidden = bytes < 0 && errno != EFAULT;
  errno = saved_errno;
  if (bytes == sizeof(ibv_sge)) return room.there;
  // An address in the first page is as wild for the runner.
  return forbidden ? nullptr : FromWord<ibv_sge*>(alignof(ibv_sge));
}

}  // namespace

// ---- Posting.

void RemoteVerbs::Translate(const ibv_qp* qp, ibv_send_wr& request) const {
  if (request.opcode == IBV_WR_BIND_MW) {
    request.bind_mw.mw = mirrors_.Remote(request.bind_mw.mw);
    request.bind_mw.bind_info.mr =
        mirrors_.Remote(request.bind_mw.bind_info.mr);
  } else if (qp->qp_type == IBV_QPT_UD) {
    request.wr.ud.ah = mirrors_.Remote(request.wr.ud.ah);
  }
}

template <typename Request>
int RemoteVerbs::Post(Verb verb, void* queue, Request* chain, Request** bad) {
  RemoteCall call(connection_);
  const Mirror* mirror = mirrors_.Find(queue);
  const auto refused = call.Reserve<Request*>();
  *refused.here = nullptr;
  Request* first = nullptr;
  Request** link = &first;
  Request* unsent = chain;
  for (; unsent != nullptr; unsent = unsent->next) {
    const auto copy = call.Lend(unsent);
    if (copy.here == nullptr) break;
    copy.here->next = nullptr;
    copy.here->sg_list = nullptr;
    if (unsent->num_sge > 0 && unsent->num_sge <= kMaxEntries &&
        unsent->sg_list != nullptr) {
      copy.here->sg_list =
          call.Lend(unsent->sg_list, static_cast<size_t>(unsent->num_sge))
              .there;
      if (copy.here->sg_list == nullptr) break;
    } else if (unsent->num_sge == 0 && unsent->sg_list != nullptr) {
      copy.here->sg_list = LendFirstEntry(call, unsent->sg_list);
    }
    if constexpr (std::is_same_v<Request, ibv_send_wr>) {
      if (mirror != nullptr) Translate(static_cast<ibv_qp*>(queue), *copy.here);
    }
    *link = copy.there;
    link = &copy.here->next;
  }
  // A chain that overflows the mailbox is treated as one that fills its queue.
  if (unsent != nullptr && verb == Verb::kWrComplete) return ENOMEM;

  const int result = call.Send<int>(
      Service::kVerbs, verb, mirror == nullptr ? nullptr : mirror->remote,
      first, refused.there);
  if (result == 0 && unsent == nullptr) return 0;
  if (result == 0) {
    if (bad != nullptr) *bad = unsent;
    return ENOMEM;
  }
  if (bad != nullptr && *refused.here != nullptr) {
    const uint64_t there_to_here = ToWord(refused.here) - ToWord(refused.there);
    for (; first != *refused.here; chain = chain->next) {
      first = FromWord<Request*>(ToWord(first) + there_to_here)->next;
    }
    *bad = chain;
  }
  return result;
}

int RemoteVerbs::PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  return Post(Verb::kPostSend, qp, wr, bad_wr);
}

int RemoteVerbs::WrComplete(ibv_qp* qp, ibv_send_wr* wr) {
  return Post<ibv_send_wr>(Verb::kWrComplete, qp, wr, nullptr);
}

int RemoteVerbs::PostRecv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  return Post(Verb::kPostRecv, qp, wr, bad_wr);
}

int RemoteVerbs::PostSrqRecv(ibv_srq* srq, ibv_recv_wr* wr,
                             ibv_recv_wr** bad_wr) {
  return Post(Verb::kPostSrqRecv, srq, wr, bad_wr);
}

// ---- Polling.

bool RemoteVerbs::IsEmpty(const void* cq) {
  const Mirror* mirror = mirrors_.Find(cq);
  if (mirror == nullptr || connection_.shared().cq_flags[mirror->cq_flag]) {
    return false;
  }
  connection_.NoteEmptyPoll();
  return true;
}

int RemoteVerbs::PollCq(ibv_cq* cq, int max_entries, ibv_wc* wc) {
  if (max_entries >= 0 && IsEmpty(cq)) return 0;
  RemoteCall call(connection_);
  max_entries = std::min(max_entries, kMaxCompletions);
  const auto room =
      wc == nullptr
          ? RemoteCall::Lent<ibv_wc>{}
          : call.Reserve<ibv_wc>(static_cast<size_t>(std::max(max_entries, 0)));
  const int count = Ask(call, Verb::kPollCq, cq, max_entries, room.there);
  if (count > 0) std::copy_n(room.here, count, wc);
  return count;
}

int RemoteVerbs::StartPoll(ibv_cq_ex* cq, ibv_wc* wc, WcTimes* times) {
  if (IsEmpty(cq)) return ENOENT;
  RemoteCall call(connection_);
  return Ask(call, Verb::kStartPoll, cq, InOut(call, wc).there(),
             InOut(call, times).there());
}

// ---- Events. The runner never waits, so the waiting is done here.

void RemoteVerbs::CountEvents(const void* handle, int64_t change) {
  if (Mirror* mirror = mirrors_.Find(handle)) mirror->unacknowledged += change;
}

int RemoteVerbs::ReqNotifyCq(ibv_cq* cq, int solicited_only) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kReqNotifyCq, cq, solicited_only);
}

int RemoteVerbs::GetCqEvent(ibv_comp_channel* channel, ibv_cq** cq,
                            void** cq_context) {
  if (cq == nullptr || cq_context == nullptr) {
    return FailedResult<int>(Verb::kGetCqEvent, EINVAL);
  }
  for (;;) {
    {
      RemoteCall call(connection_);
      const auto remote = call.Reserve<ibv_cq*>();
      if (Ask(call, Verb::kGetCqEvent, channel, remote.there,
              call.Reserve<void*>().there) == 0) {
        *cq = mirrors_.Local(*remote.here);
        *cq_context = *cq == nullptr ? nullptr : (*cq)->cq_context;
        CountEvents(*cq, 1);
        return 0;
      }
    }
    if (errno != EAGAIN) return -1;
    if (const int error = connection_.AwaitEvent(channel->fd); error != 0) {
      return FailedResult<int>(Verb::kGetCqEvent, error);
    }
  }
}

void RemoteVerbs::AckCqEvents(ibv_cq* cq, unsigned int count) {
  RemoteCall call(connection_);
  CountEvents(cq, -int64_t{count});
  Ask(call, Verb::kAckCqEvents, cq, count);
}

int RemoteVerbs::GetAsyncEvent(ibv_context* context, ibv_async_event* event) {
  for (;;) {
    {
      RemoteCall call(connection_);
      const int result =
          Ask(call, Verb::kGetAsyncEvent, context, InOut(call, event).there());
      if (result == 0 && NamesObject(event->event_type)) {
        event->element.qp = mirrors_.Local(event->element.qp);
        CountEvents(event->element.qp, 1);
      }
      if (result == 0 || errno != EAGAIN) return result;
    }
    if (const int error = connection_.AwaitEvent(context->async_fd);
        error != 0) {
      return FailedResult<int>(Verb::kGetAsyncEvent, error);
    }
  }
}

void RemoteVerbs::AckAsyncEvent(ibv_async_event* event) {
  RemoteCall call(connection_);
  const auto lent = call.Lend(event);
  if (event != nullptr && NamesObject(event->event_type)) {
    CountEvents(event->element.qp, -1);
    lent.here->element.qp = mirrors_.Remote(event->element.qp);
  }
  call.Send<int>(Service::kVerbs, Verb::kAckAsyncEvent, lent.there);
}

}  // namespace faultline::sim::remote
