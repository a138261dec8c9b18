// The verbs for completion queues and channels.
#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>

#include "verbs_sim/device/call.h"
#include "verbs_sim/device/cq.h"
#include "verbs_sim/device/host_verbs.h"

namespace faultline::sim::nic {
namespace {

constexpr uint64_t kTimestampFlags =
    uint64_t{IBV_WC_EX_WITH_COMPLETION_TIMESTAMP} |
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

uint32_t GrantedEntries(const Profile& profile, uint32_t asked) {
  return profile.round_cq_size ? std::bit_ceil(asked + 1) - 1 : asked;
}

void SetCapacity(Cq& cq, uint32_t entries) {
  cq.capacity = entries;
  cq.abi.cqe = static_cast<int>(entries);
  cq.SetLockedBytes(QueueBytes(entries));
}

Cq* MakeCq(Call& call, Context* context, int64_t entries, void* cq_context,
           ibv_comp_channel* channel_handle, int64_t vector) {
  if (context == nullptr) return nullptr;
  const Profile& profile = context->profile();
  Channel* channel = nullptr;
  if (channel_handle != nullptr) {
    channel = call.FindIn<Channel>(*context, channel_handle);
    if (channel == nullptr) return nullptr;
  }
  if (!call.InRange("cqe", entries, 1, profile.max_cqe) ||
      !call.InRange("comp_vector", vector, 0, profile.comp_vectors - 1) ||
      !call.HasRoom(context->device, Cq::kKind, profile.max_cq)) {
    return nullptr;
  }
  const uint32_t granted =
      GrantedEntries(profile, static_cast<uint32_t>(entries));
  if (!call.MayLock(context->device, QueueBytes(granted))) return nullptr;
  Cq& cq = call.Make<Cq>(*context);
  SetCapacity(cq, granted);
  cq.abi.cq_context = cq_context;
  cq.abi.channel = channel_handle;
  cq.channel = channel;
  if (channel != nullptr) {
    cq.Hold(*channel);
    ++channel->abi.refcnt;
  }
  return &cq;
}

bool CheckExtendedCq(Call& call, const Profile& profile,
                     const ibv_cq_init_attr_ex& attr) {
  constexpr uint64_t kKnownFlags =
      IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
  const uint64_t fields =
      IBV_WC_STANDARD_FLAGS | (profile.timestamps ? kTimestampFlags : 0);
  if ((attr.wc_flags & ~fields) != 0) {
    return call.Deny(EOPNOTSUPP,
                     "wc_flags asks for a field that is not offered");
  }
  if ((attr.comp_mask & ~uint32_t{IBV_CQ_INIT_ATTR_MASK_FLAGS}) != 0) {
    return call.Deny(EOPNOTSUPP, "comp_mask may have only MASK_FLAGS");
  }
  return attr.comp_mask == 0 ||
         call.InRange("flags", attr.flags, 0, kKnownFlags);
}

// The CQ, once the world has had a turn if it was empty.
Cq* FindForPoll(Call& call, const void* handle) {
  Cq* cq = call.FindInUserSpace<Cq>(handle);
  if (cq == nullptr || !cq->entries.empty()) return cq;
  if (!cq->core.scheduler().Idle(cq->process.node.id, cq->name)) {
    call.Deny(EDEADLK, "nothing can ever complete");
    return nullptr;
  }
  return call.FindAgain<Cq>(handle);
}

}  // namespace

ibv_comp_channel* HostVerbs::CreateCompChannel(ibv_context* context) {
  Call call(process_, Verb::kCreateCompChannel);
  auto* owner = call.Find<Context>(context);
  if (owner == nullptr) return call.failure();
  const int fd = owner->network.descriptors().OpenForVerbs(
      process_.NextName(Channel::kKind));
  if (fd < 0) return call.Refuse(int{errno}, "no descriptor is left");
  auto& channel = call.Make<Channel>(*owner);
  channel.fd = channel.abi.fd = fd;
  return &channel.abi;
}

// libibverbs counts the CQs itself, so a dead device changes nothing here.
int HostVerbs::DestroyCompChannel(ibv_comp_channel* channel) {
  Call call(process_, Verb::kDestroyCompChannel);
  call.SetsErrno(false);
  auto* found = call.FindInUserSpace<Channel>(channel);
  if (found == nullptr || !call.HasNoChildren(*found)) return call.failure();
  call.Destroy(*found);
  return 0;
}

ibv_cq* HostVerbs::CreateCq(ibv_context* context, int cqe, void* cq_context,
                            ibv_comp_channel* channel, int comp_vector) {
  Call call(process_, Verb::kCreateCq);
  Cq* cq = MakeCq(call, call.Find<Context>(context), cqe, cq_context, channel,
                  comp_vector);
  if (cq == nullptr) return call.failure();
  return ibv_cq_ex_to_cq(&cq->abi);
}

ibv_cq_ex* HostVerbs::CreateCqEx(ibv_context* context,
                                 ibv_cq_init_attr_ex* attr) {
  Call call(process_, Verb::kCreateCqEx);
  auto* owner = call.Find<Context>(context);
  if (owner == nullptr ||
      !call.Points<const ibv_cq_init_attr_ex>(attr, "attr") ||
      !CheckExtendedCq(call, owner->profile(), *attr)) {
    return call.failure();
  }
  Cq* cq = MakeCq(call, owner, attr->cqe, attr->cq_context, attr->channel,
                  attr->comp_vector);
  if (cq == nullptr) return call.failure();
  cq->wc_flags = attr->wc_flags;
  cq->ignores_overrun = attr->comp_mask != 0 &&
                        (attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0;
  return &cq->abi;
}

int HostVerbs::ResizeCq(ibv_cq* cq, int cqe) {
  Call call(process_, Verb::kResizeCq);
  Cq* found = call.Find<Cq>(cq);
  if (found == nullptr) return call.failure();
  if (!found->profile().resize_cq) {
    call.SetsErrno(false);
    return call.Refuse(EOPNOTSUPP, "the device cannot resize a CQ");
  }
  if (!call.InRange("cqe", cqe, std::max(1U, found->entries.size()),
                    found->profile().max_cqe)) {
    return call.failure();
  }
  const uint32_t granted = GrantedEntries(found->profile(), cqe);
  if (!call.MayLock(found->device, QueueBytes(granted), found->locked_bytes)) {
    return call.failure();
  }
  SetCapacity(*found, granted);
  return 0;
}

int HostVerbs::DestroyCq(ibv_cq* cq) {
  return Call(process_, Verb::kDestroyCq).DestroyHandle<Cq>(cq);
}

int HostVerbs::ReqNotifyCq(ibv_cq* cq, int solicited_only) {
  Call call(process_, Verb::kReqNotifyCq);
  Cq* found = call.FindInUserSpace<Cq>(cq);
  if (found == nullptr) return call.failure();
  found->armed =
      std::max(found->armed,
               solicited_only != 0 ? Cq::Armed::kSolicited : Cq::Armed::kAny);
  return 0;
}

int HostVerbs::GetCqEvent(ibv_comp_channel* channel, ibv_cq** cq,
                          void** cq_context) {
  Call call(process_, Verb::kGetCqEvent);
  auto* found = call.FindInUserSpace<Channel>(channel);
  if (found == nullptr || !call.Points(cq, "cq") ||
      !call.Points(cq_context, "cq_context")) {
    return call.failure();
  }
  while (found->events.empty()) {
    if (!call.DeviceLives(found->device)) return call.failure();
    const int error = found->network.descriptors().AwaitReadable(found->fd);
    if (error != 0) return FailedResult<int>(Verb::kGetCqEvent, error);
    found = call.FindAgain<Channel>(channel);
    if (found == nullptr) return call.failure();
  }
  Cq& signalled = *found->events.front();
  found->events.PopFront();
  found->UpdateDescriptor();
  ++signalled.cq_events.read;
  *cq = ibv_cq_ex_to_cq(&signalled.abi);
  *cq_context = signalled.abi.cq_context;
  return 0;
}

void HostVerbs::AckCqEvents(ibv_cq* cq, unsigned int count) {
  Call call(process_, Verb::kAckCqEvents);
  Object* found = call.FindForAck(cq, Cq::kKind);
  if (found != nullptr) found->cq_events.acknowledged += count;
}

[[gnu::hot, gnu::flatten]] int HostVerbs::PollCq(ibv_cq* cq, int max_entries,
                                                 ibv_wc* wc) {
  Call call(process_, Verb::kPollCq);
  Cq* found = FindForPoll(call, cq);
  if (found == nullptr) return call.failure();
  if (max_entries < 0) return call.Refuse(EINVAL, "num_entries is negative");
  const uint32_t count = std::min<uint32_t>(max_entries, found->entries.size());
  if (count == 0) return 0;
  if (!call.Points(wc, "wc", count)) return call.failure();
  for (uint32_t i = 0; i < count; ++i) found->Take(wc[i]);
  return static_cast<int>(count);
}

int HostVerbs::StartPoll(ibv_cq_ex* cq, ibv_wc* wc, WcTimes* times) {
  Call call(process_, Verb::kStartPoll);
  Cq* found = FindForPoll(call, cq);
  if (found == nullptr) return call.failure();
  if (found->entries.empty()) return ENOENT;
  if (!call.Points(wc, "wc") ||
      (times != nullptr && !call.Points(times, "times"))) {
    return call.failure();
  }
  const auto time_if = [&](uint64_t flag) -> uint64_t {
    return (found->wc_flags & flag) != 0 ? found->entries.front().time : 0;
  };
  if (times != nullptr) {
    *times = {time_if(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP),
              time_if(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)};
  }
  found->Take(*wc);
  return 0;
}

}  // namespace faultline::sim::nic
