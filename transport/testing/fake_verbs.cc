#include "transport/testing/fake_verbs.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace faultline::internal {

void UnimplementedVerbs::Abort(const char* name) {
  std::fprintf(stderr, "the fake has no ibv_%s\n", name);
  std::abort();
}

ibv_mr* FakeVerbs::RegMrIova2(ibv_pd* pd, void* address, size_t length,
                              uint64_t /*iova*/, unsigned int /*access*/) {
  if (register_errno != 0) {
    errno = register_errno;
    return nullptr;
  }
  const uint32_t key = ++last_key_;
  return new ibv_mr{
      .pd = pd, .addr = address, .length = length, .lkey = key, .rkey = key};
}

int FakeVerbs::PostSend(ibv_qp* qp, ibv_send_wr* request,
                        ibv_send_wr** refused) {
  for (; request != nullptr; request = request->next) {
    *refused = request;
    if (send_errno != 0 && sends_before_errno-- <= 0) return send_errno;
    PostedSend& send =
        static_cast<FakeQp*>(qp)->sends.emplace_back(PostedSend{*request, {}});
    for (int i = 0; i < request->num_sge; ++i) {
      send.bytes.append(MemoryOf(request->sg_list[i]),
                        request->sg_list[i].length);
    }
  }
  return 0;
}

int FakeVerbs::Post(std::deque<PostedReceive>& queue, ibv_recv_wr* request,
                    ibv_recv_wr** refused) const {
  *refused = request;
  for (; receive_errno == 0 && request != nullptr; request = request->next) {
    queue.push_back({request->wr_id,
                     {request->sg_list, request->sg_list + request->num_sge}});
  }
  return receive_errno;
}

}  // namespace faultline::internal
