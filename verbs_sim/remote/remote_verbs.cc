// The verbs that make, query, change and destroy objects.
#include "verbs_sim/remote/remote_verbs.h"

#include <fcntl.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace faultline::sim::remote {
namespace {

// How long a destroy waits for another thread to acknowledge its events,
// before the simulator is left to report that it would wait for ever.
constexpr int kAcknowledgeWaitMillis = 2000;
constexpr size_t kMaxGidEntries = 65536;

void Close(int fd) { const Fd closed(fd); }

}  // namespace

int RemoteVerbs::Destroy(Verb verb, void* handle) {
  for (int waited = 0;; ++waited) {
    {
      RemoteCall call(connection_);
      Mirror* mirror = mirrors_.Find(handle);
      if (mirror == nullptr || mirror->unacknowledged <= 0 ||
          __libc_single_threaded != 0 || waited == kAcknowledgeWaitMillis) {
        const int result = Ask(call, verb, handle);
        if (result == 0 && mirror != nullptr) {
          mirror->cq_flag = SharedState::kNoFlag;
          mirrors_.Retire(handle);
        }
        return result;
      }
    }
    std::atomic<uint32_t> never = 0;
    FutexWait(never, 0, 1'000'000);
  }
}

// ---- Devices.

int RemoteVerbs::ForkInit() {
  return RemoteCall(connection_).Send<int>(Service::kVerbs, Verb::kForkInit);
}

ibv_device** RemoteVerbs::GetDeviceList(int* num_devices) {
  RemoteCall call(connection_);
  if (num_devices != nullptr) *num_devices = 0;
  if (!call.Send<bool>(Service::kVerbs, Verb::kGetDeviceList, 0)) {
    return nullptr;
  }
  const absl::Span<const ListedDevice> devices(
      call.Reserve<ListedDevice>(call.answer().extra).here,
      call.answer().extra);
  auto* list = new ibv_device*[devices.size() + 1]();
  std::transform(devices.begin(), devices.end(), list,
                 [this](const ListedDevice& listed) {
                   ibv_device* known = mirrors_.Local(listed.handle);
                   if (known != nullptr) return known;
                   return static_cast<ibv_device*>(
                       mirrors_.Add(listed.handle, listed.device).handle);
                 });
  if (num_devices != nullptr) *num_devices = static_cast<int>(devices.size());
  return list;
}

void RemoteVerbs::FreeDeviceList(ibv_device** list) { delete[] list; }

const char* RemoteVerbs::GetDeviceName(ibv_device* device) {
  if (mirrors_.Find(device) != nullptr) return device->name;
  return FailedResult<const char*>(Verb::kGetDeviceName, EINVAL);
}

__be64 RemoteVerbs::GetDeviceGuid(ibv_device* device) {
  RemoteCall call(connection_);
  return Ask<__be64>(call, Verb::kGetDeviceGuid, device);
}

ibv_context* RemoteVerbs::OpenDevice(ibv_device* device) {
  RemoteCall call(connection_);
  auto* context =
      Make<ibv_context>(call, Verb::kOpenDevice, device,
                        std::getenv(kDisassociateVariable) != nullptr);
  if (context == nullptr) return nullptr;
  context->ops = {};
  context->abi_compat = __VERBS_ABI_IS_EXTENDED;
  mirrors_.Find(context)->storage.context.sz = sizeof(verbs_context);
  context->async_fd = call.TakeDescriptor().Release();
  // Programs duplicate this one to share a device. Nothing is sent through it.
  context->cmd_fd = fcntl(context->async_fd, F_DUPFD_CLOEXEC, 0);
  if (context->cmd_fd >= 0) return context;
  Close(context->async_fd);
  Ask(call, Verb::kCloseDevice, context);
  return FailedResult<ibv_context*>(Verb::kOpenDevice, EMFILE);
}

int RemoteVerbs::CloseDevice(ibv_context* context) {
  const int result = Destroy(Verb::kCloseDevice, context);
  if (result == 0) {
    Close(context->async_fd);
    Close(context->cmd_fd);
  }
  return result;
}

int RemoteVerbs::QueryDevice(ibv_context* context, ibv_device_attr* attr) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kQueryDevice, context, InOut(call, attr).there());
}

int RemoteVerbs::QueryDeviceEx(ibv_context* context,
                               const ibv_query_device_ex_input* input,
                               ibv_device_attr_ex* attr) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kQueryDeviceEx, context, InOut(call, input).there(),
             InOut(call, attr).there());
}

int RemoteVerbs::QueryRtValuesEx(ibv_context* context, ibv_values_ex* values) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kQueryRtValuesEx, context,
             InOut(call, values).there());
}

int RemoteVerbs::QueryPort(ibv_context* context, uint8_t port,
                           ibv_port_attr* attr) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kQueryPort, context, port, InOut(call, attr).there());
}

int RemoteVerbs::QueryGid(ibv_context* context, uint8_t port, int index,
                          ibv_gid* gid) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kQueryGid, context, port, index,
             InOut(call, gid).there());
}

int RemoteVerbs::QueryGidEx(ibv_context* context, uint32_t port, uint32_t index,
                            ibv_gid_entry* entry, uint32_t flags) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kQueryGidEx, context, port, index,
             InOut(call, entry).there(), flags);
}

ssize_t RemoteVerbs::QueryGidTable(ibv_context* context, ibv_gid_entry* entries,
                                   size_t max_entries, uint32_t flags) {
  RemoteCall call(connection_);
  max_entries = std::min(max_entries, kMaxGidEntries);
  const auto room = entries == nullptr
                        ? RemoteCall::Lent<ibv_gid_entry>{}
                        : call.Reserve<ibv_gid_entry>(max_entries);
  const auto count = Ask<ssize_t>(call, Verb::kQueryGidTable, context,
                                  room.there, max_entries, flags);
  if (count > 0) std::copy_n(room.here, count, entries);
  return count;
}

int RemoteVerbs::QueryPkey(ibv_context* context, uint8_t port, int index,
                           __be16* pkey) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kQueryPkey, context, port, index,
             InOut(call, pkey).there());
}

// ---- Memory.

ibv_pd* RemoteVerbs::AllocPd(ibv_context* context) {
  RemoteCall call(connection_);
  return Make<ibv_pd>(call, Verb::kAllocPd, context);
}

int RemoteVerbs::DeallocPd(ibv_pd* pd) { return Destroy(Verb::kDeallocPd, pd); }

ibv_mr* RemoteVerbs::RegMr(ibv_pd* pd, void* addr, size_t length, int access) {
  RemoteCall call(connection_);
  return Make<ibv_mr>(call, Verb::kRegMr, pd, addr, length, access);
}

ibv_mr* RemoteVerbs::RegMrIova2(ibv_pd* pd, void* addr, size_t length,
                                uint64_t iova, unsigned int access) {
  RemoteCall call(connection_);
  return Make<ibv_mr>(call, Verb::kRegMrIova2, pd, addr, length, iova, access);
}

// Simulated device memory lives in one process, and has no dma-buf here.
ibv_mr* RemoteVerbs::RegDmabufMr(ibv_pd* /*pd*/, uint64_t /*offset*/,
                                 size_t /*length*/, uint64_t /*iova*/,
                                 int /*fd*/, int /*access*/) {
  return FailedResult<ibv_mr*>(Verb::kRegDmabufMr, EOPNOTSUPP);
}

int RemoteVerbs::ReregMr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr,
                         size_t length, int access) {
  RemoteCall call(connection_);
  const int result = Ask(call, Verb::kReregMr, mr, flags, mirrors_.Remote(pd),
                         addr, length, access);
  if (result == 0) {
    *mr = call.answer().object.mr;
    Localize(*mr);
  }
  return result;
}

int RemoteVerbs::DeregMr(ibv_mr* mr) { return Destroy(Verb::kDeregMr, mr); }

ibv_mw* RemoteVerbs::AllocMw(ibv_pd* pd, ibv_mw_type type) {
  RemoteCall call(connection_);
  return Make<ibv_mw>(call, Verb::kAllocMw, pd, type);
}

int RemoteVerbs::BindMw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) {
  RemoteCall call(connection_);
  const auto lent = call.Lend(bind);
  if (bind != nullptr) {
    lent.here->bind_info.mr = mirrors_.Remote(bind->bind_info.mr);
  }
  const int result =
      Ask(call, Verb::kBindMw, qp, mirrors_.Remote(mw), lent.there);
  if (result == 0) mw->rkey = call.answer().object.mw.rkey;
  return result;
}

int RemoteVerbs::DeallocMw(ibv_mw* mw) { return Destroy(Verb::kDeallocMw, mw); }

// ---- Completion queues.

ibv_comp_channel* RemoteVerbs::CreateCompChannel(ibv_context* context) {
  RemoteCall call(connection_);
  auto* channel =
      Make<ibv_comp_channel>(call, Verb::kCreateCompChannel, context);
  if (channel == nullptr) return nullptr;
  channel->fd = call.TakeDescriptor().Release();
  if (channel->fd >= 0) return channel;
  Ask(call, Verb::kDestroyCompChannel, channel);
  return FailedResult<ibv_comp_channel*>(Verb::kCreateCompChannel, EMFILE);
}

int RemoteVerbs::DestroyCompChannel(ibv_comp_channel* channel) {
  const int result = Destroy(Verb::kDestroyCompChannel, channel);
  if (result == 0) Close(channel->fd);
  return result;
}

ibv_cq* RemoteVerbs::CreateCq(ibv_context* context, int cqe, void* cq_context,
                              ibv_comp_channel* channel, int comp_vector) {
  RemoteCall call(connection_);
  return Make<ibv_cq>(call, Verb::kCreateCq, context, cqe, cq_context,
                      mirrors_.Remote(channel), comp_vector);
}

ibv_cq_ex* RemoteVerbs::CreateCqEx(ibv_context* context,
                                   ibv_cq_init_attr_ex* attr) {
  RemoteCall call(connection_);
  const auto lent = call.Lend(attr);
  if (attr != nullptr) lent.here->channel = mirrors_.Remote(attr->channel);
  return reinterpret_cast<ibv_cq_ex*>(
      Make<ibv_cq>(call, Verb::kCreateCqEx, context, lent.there));
}

int RemoteVerbs::ResizeCq(ibv_cq* cq, int cqe) {
  RemoteCall call(connection_);
  const int result = Ask(call, Verb::kResizeCq, cq, cqe);
  if (result == 0) cq->cqe = call.answer().object.cq.cqe;
  return result;
}

int RemoteVerbs::DestroyCq(ibv_cq* cq) { return Destroy(Verb::kDestroyCq, cq); }

// ---- Shared receive queues.

ibv_srq* RemoteVerbs::CreateSrq(ibv_pd* pd, ibv_srq_init_attr* attr) {
  RemoteCall call(connection_);
  return Make<ibv_srq>(call, Verb::kCreateSrq, pd, InOut(call, attr).there());
}

ibv_srq* RemoteVerbs::CreateSrqEx(ibv_context* context,
                                  ibv_srq_init_attr_ex* attr) {
  RemoteCall call(connection_);
  const auto lent = call.Lend(attr);
  if (attr != nullptr) lent.here->pd = mirrors_.Remote(attr->pd);
  auto* srq = Make<ibv_srq>(call, Verb::kCreateSrqEx, context, lent.there);
  if (srq != nullptr) attr->attr = lent.here->attr;
  return srq;
}

int RemoteVerbs::ModifySrq(ibv_srq* srq, ibv_srq_attr* attr, int mask) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kModifySrq, srq, InOut(call, attr).there(), mask);
}

int RemoteVerbs::QuerySrq(ibv_srq* srq, ibv_srq_attr* attr) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kQuerySrq, srq, InOut(call, attr).there());
}

int RemoteVerbs::DestroySrq(ibv_srq* srq) {
  return Destroy(Verb::kDestroySrq, srq);
}

// ---- Queue pairs.

template <typename Attr>
ibv_qp* RemoteVerbs::MakeQp(Verb verb, void* parent, Attr* attr) {
  RemoteCall call(connection_);
  const auto lent = call.Lend(attr);
  if (attr != nullptr) {
    lent.here->send_cq = mirrors_.Remote(attr->send_cq);
    lent.here->recv_cq = mirrors_.Remote(attr->recv_cq);
    lent.here->srq = mirrors_.Remote(attr->srq);
    if constexpr (requires { attr->pd; }) {
      lent.here->pd = mirrors_.Remote(attr->pd);
    }
  }
  auto* qp = Make<ibv_qp>(call, verb, parent, lent.there);
  if (qp != nullptr) attr->cap = lent.here->cap;
  return qp;
}

ibv_qp* RemoteVerbs::CreateQp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  return MakeQp(Verb::kCreateQp, pd, attr);
}

ibv_qp* RemoteVerbs::CreateQpEx(ibv_context* context,
                                ibv_qp_init_attr_ex* attr) {
  return MakeQp(Verb::kCreateQpEx, context, attr);
}

int RemoteVerbs::ModifyQp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  RemoteCall call(connection_);
  const int result =
      Ask(call, Verb::kModifyQp, qp, call.Lend(attr).there, mask);
  if (result == 0 && (mask & IBV_QP_STATE) != 0) qp->state = attr->qp_state;
  return result;
}

int RemoteVerbs::QueryQp(ibv_qp* qp, ibv_qp_attr* attr, int mask,
                         ibv_qp_init_attr* init_attr) {
  RemoteCall call(connection_);
  const int result = Ask(call, Verb::kQueryQp, qp, InOut(call, attr).there(),
                         mask, InOut(call, init_attr).there());
  if (result != 0) return result;
  if ((mask & IBV_QP_STATE) != 0) qp->state = attr->qp_state;
  if (init_attr != nullptr) {
    Localize(*init_attr);
    init_attr->qp_context = qp->qp_context;
  }
  return 0;
}

int RemoteVerbs::DestroyQp(ibv_qp* qp) { return Destroy(Verb::kDestroyQp, qp); }

// ---- Datagrams.

ibv_ah* RemoteVerbs::CreateAh(ibv_pd* pd, ibv_ah_attr* attr) {
  RemoteCall call(connection_);
  return Make<ibv_ah>(call, Verb::kCreateAh, pd, call.Lend(attr).there);
}

int RemoteVerbs::DestroyAh(ibv_ah* ah) { return Destroy(Verb::kDestroyAh, ah); }

int RemoteVerbs::AttachMcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kAttachMcast, qp, call.Lend(gid).there, lid);
}

int RemoteVerbs::DetachMcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  RemoteCall call(connection_);
  return Ask(call, Verb::kDetachMcast, qp, call.Lend(gid).there, lid);
}

}  // namespace faultline::sim::remote
