// UCX's side of the instruction counts. The environment picks the transport,
// and the library path the release.
#include <ucp/api/ucp.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tools/bench/counted.h"
#include "tools/bench/support.h"

namespace faultline::bench {
namespace {

void MustUcx(ucs_status_t status) {
  if (status != UCS_OK) Die(ucs_status_string(status));
}

struct UcxSide {
  explicit UcxSide(std::vector<char>& bytes) {
    ucp_params_t wanted{};
    wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
    wanted.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA;
    MustUcx(ucp_init(&wanted, nullptr, &context));
    ucp_worker_params_t single{};
    single.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    single.thread_mode = UCS_THREAD_MODE_SINGLE;
    MustUcx(ucp_worker_create(context, &single, &worker));
    ucp_mem_map_params_t range{};
    range.field_mask =
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    range.address = bytes.data();
    range.length = bytes.size();
    MustUcx(ucp_mem_map(context, &range, &memory));
  }

  void ConnectTo(const UcxSide& peer) {
    ucp_address_t* address = nullptr;
    size_t length = 0;
    MustUcx(ucp_worker_get_address(peer.worker, &address, &length));
    ucp_ep_params_t to{};
    to.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    to.address = address;
    MustUcx(ucp_ep_create(worker, &to, &endpoint));
  }

  ucp_context_h context = nullptr;
  ucp_worker_h worker = nullptr;
  ucp_mem_h memory = nullptr;
  ucp_ep_h endpoint = nullptr;
};

// As counted.h describes. Registered memory comes with its handle, so that UCX
// need not look it up.
class UcxPeers {
 public:
  explicit UcxPeers(Payloads& payloads)
      : results_(payloads.results),
        source_(payloads.source.data()),
        target_(payloads.target.data()),
        near_(payloads.source),
        far_(payloads.target) {
    near_.ConnectTo(far_);
    far_.ConnectTo(near_);
    void* packed = nullptr;
    size_t length = 0;
    MustUcx(ucp_rkey_pack(far_.context, far_.memory, &packed, &length));
    MustUcx(ucp_ep_rkey_unpack(near_.endpoint, packed, &key_));

    on_send_.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    on_send_.user_data = &results_;
    on_receive_ = on_send_;
    on_send_.cb.send = Count;
    on_receive_.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    on_receive_.cb.recv = [](void* request, ucs_status_t status,
                             const ucp_tag_recv_info_t*,
                             void* count) { Count(request, status, count); };
    from_region_ = WithHandle(on_send_, near_.memory);
    into_region_ = WithHandle(on_receive_, far_.memory);
    unwatched_ = WithHandle(plain_, near_.memory);
  }

  bool Send(Side side) {
    return Queued(ucp_tag_send_nbx((side == kNear ? near_ : far_).endpoint,
                                   source_, kWordBytes, 1, &plain_));
  }
  bool Put() { return Queued(PutAt(0, kWordBytes, plain_)); }
  bool SendWithCallback() {
    return Awaited(
        ucp_tag_send_nbx(near_.endpoint, source_, kWordBytes, 1, &on_send_));
  }
  bool PutPage() { return Awaited(PutAt(0, kPageBytes, from_region_)); }
  bool SendLarge() {
    return Awaited(ucp_tag_send_nbx(near_.endpoint, source_, kLargeBytes, 1,
                                    &from_region_));
  }
  bool PutPages() {
    for (int page = 0; page < kPages; ++page)
      Queued(PutAt(OffsetOfPage(page), kPageBytes, unwatched_));
    return Awaited(ucp_ep_flush_nbx(near_.endpoint, &on_send_));
  }
  void Receive(Side side) { Post(side, kWordBytes, on_receive_); }
  void ReceiveLarge() { Post(kFar, kLargeBytes, into_region_); }
  bool Progress(Side side) const {
    return ucp_worker_progress((side == kNear ? near_ : far_).worker) > 0;
  }

 private:
  static void Count(void* request, ucs_status_t status, void* count) {
    *static_cast<int64_t*>(count) += status == UCS_OK ? 1 : 0;
    ucp_request_free(request);
  }
  static ucp_request_param_t WithHandle(ucp_request_param_t how,
                                        ucp_mem_h memory) {
    how.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    how.memh = memory;
    return how;
  }
  // UCX queues what it cannot send at once, and finishes it in progress.
  static bool Queued(ucs_status_ptr_t request) {
    if (request == nullptr) return true;
    Must(!UCS_PTR_IS_ERR(request), "an operation was refused");
    ucp_request_free(request);
    return true;
  }
  // What is done at once gets no callback.
  bool Awaited(ucs_status_ptr_t request) {
    Must(!UCS_PTR_IS_ERR(request), "an operation was refused");
    if (request == nullptr) ++results_;
    return true;
  }
  ucs_status_ptr_t PutAt(size_t offset, size_t bytes,
                         const ucp_request_param_t& how) {
    return ucp_put_nbx(near_.endpoint, source_ + offset, bytes,
                       reinterpret_cast<uintptr_t>(target_ + offset), key_,
                       &how);
  }
  void Post(Side side, size_t bytes, const ucp_request_param_t& how) {
    Must(UCS_PTR_IS_PTR(ucp_tag_recv_nbx((side == kNear ? near_ : far_).worker,
                                         target_, bytes, 1, UINT64_MAX, &how)),
         "receive");
  }

  int64_t& results_;
  char* const source_;
  char* const target_;
  UcxSide near_;
  UcxSide far_;
  ucp_rkey_h key_ = nullptr;
  const ucp_request_param_t plain_{};
  ucp_request_param_t on_send_{};
  ucp_request_param_t on_receive_{};
  ucp_request_param_t from_region_{};
  ucp_request_param_t into_region_{};
  ucp_request_param_t unwatched_{};
};

}  // namespace
}  // namespace faultline::bench

int main() {
  std::printf("version %s\n", ucp_get_version_string());
  faultline::bench::Payloads payloads;
  faultline::bench::UcxPeers peers(payloads);
  faultline::bench::Counted(peers, payloads).Run();
  std::fflush(stdout);
  std::_Exit(EXIT_SUCCESS);  // Teardown is not measured.
}
