// UCX's side of the instruction counts. The environment picks the transport.
#include <ucp/api/ucp.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "tools/bench/counted.h"
#include "tools/bench/support.h"

namespace faultline::bench {
namespace {

void MustUcx(ucs_status_t status) {
  if (status != UCS_OK) Die(ucs_status_string(status));
}

struct UcxSide {
  UcxSide() {
    ucp_params_t wanted{};
    wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
    wanted.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA;
    MustUcx(ucp_init(&wanted, nullptr, &context));
    ucp_worker_params_t single{};
    single.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    single.thread_mode = UCS_THREAD_MODE_SINGLE;
    MustUcx(ucp_worker_create(context, &single, &worker));
  }

  ucp_context_h context = nullptr;
  ucp_worker_h worker = nullptr;
};

class UcxPeers {
 public:
  UcxPeers() {
    ucp_ep_params_t to{};
    to.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    ucp_address_t* address = nullptr;
    size_t length = 0;
    MustUcx(ucp_worker_get_address(receiver_.worker, &address, &length));
    to.address = address;
    MustUcx(ucp_ep_create(sender_.worker, &to, &endpoint_));

    ucp_mem_map_params_t window{};
    window.field_mask =
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    window.address = &window_;
    window.length = sizeof(window_);
    ucp_mem_h mapped = nullptr;
    void* packed = nullptr;
    MustUcx(ucp_mem_map(receiver_.context, &window, &mapped));
    MustUcx(ucp_rkey_pack(receiver_.context, mapped, &packed, &length));
    MustUcx(ucp_ep_rkey_unpack(endpoint_, packed, &key_));

    on_receive_.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                               UCP_OP_ATTR_FIELD_USER_DATA |
                               UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    on_receive_.user_data = &received_;
    on_receive_.cb.recv = [](void* request, ucs_status_t status,
                             const ucp_tag_recv_info_t*, void* count) {
      *static_cast<int64_t*>(count) += status == UCS_OK ? 1 : 0;
      ucp_request_free(request);
    };
  }

  bool Send() {
    return Started(
        ucp_tag_send_nbx(endpoint_, &payload_, sizeof(payload_), 1, &plain_));
  }
  bool Put() {
    return Started(ucp_put_nbx(endpoint_, &payload_, sizeof(payload_),
                               reinterpret_cast<uintptr_t>(&window_), key_,
                               &plain_));
  }
  void PostReceive() {
    Must(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(receiver_.worker, &inbox_,
                                         sizeof(inbox_), 1, UINT64_MAX,
                                         &on_receive_)),
         "receive");
  }
  bool Progress(bool sender) const {
    return ucp_worker_progress(sender ? sender_.worker : receiver_.worker) > 0;
  }
  int64_t received() const { return received_; }
  void CheckPuts() const {
    Must(inbox_ == payload_ && window_ == payload_, "the bytes are wrong");
  }

 private:
  // UCX queues what it cannot send at once, and finishes it in progress.
  static bool Started(ucs_status_ptr_t request) {
    if (request == nullptr) return true;
    Must(!UCS_PTR_IS_ERR(request), "an operation was refused");
    ucp_request_free(request);
    return true;
  }

  const uint64_t payload_ = 0x1122334455667788;
  uint64_t inbox_ = 0;
  uint64_t window_ = 0;
  int64_t received_ = 0;
  UcxSide sender_;
  UcxSide receiver_;
  ucp_ep_h endpoint_ = nullptr;
  ucp_rkey_h key_ = nullptr;
  const ucp_request_param_t plain_{};
  ucp_request_param_t on_receive_{};
};

}  // namespace
}  // namespace faultline::bench

int main() {
  faultline::bench::UcxPeers peers;
  faultline::bench::Counted(peers).Run();
  std::fflush(stdout);
  std::_Exit(EXIT_SUCCESS);  // Teardown is not measured.
}
