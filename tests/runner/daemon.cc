// The habits of a daemon, and what it may read in its handles, for the tests of
// `faultline run`. Its argument chooses a scene.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>

#include "tests/runner/must.h"

namespace faultline::runner_tests {
namespace {

// A datagram QP that sends to itself.
struct Loop {
  Loop() {
    ibv_qp_init_attr init = {.send_cq = cq,
                             .recv_cq = cq,
                             .cap = {4, 4, 1, 1},
                             .qp_type = IBV_QPT_UD};
    MUST(qp = ibv_create_qp(pd, &init));
    Move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    Move(IBV_QPS_RTR, 0);
    Move(IBV_QPS_RTS, IBV_QP_SQ_PSN);
    ibv_ah_attr self = {
        .grh = {.sgid_index = 1}, .is_global = 1, .port_num = 1};
    MUST(ibv_query_gid(context, 1, 1, &self.grh.dgid) == 0);
    MUST(ah = ibv_create_ah(pd, &self));
  }

  void Move(ibv_qp_state state, int mask) const {
    ibv_qp_attr attr = {.qp_state = state, .port_num = 1};
    MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);
  }

  void Receive() const {
    ibv_sge room = {reinterpret_cast<uintptr_t>(bytes.data()), 64, mr->lkey};
    ibv_recv_wr wr = {.sg_list = &room, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    MUST(ibv_post_recv(qp, &wr, &bad) == 0);
  }

  int Send(const char* byte, const ibv_mr* region) const {
    ibv_sge one = {reinterpret_cast<uintptr_t>(byte), 1, region->lkey};
    ibv_send_wr wr = {.sg_list = &one, .num_sge = 1, .opcode = IBV_WR_SEND};
    wr.wr.ud = {ah, qp->qp_num, 0};
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(qp, &wr, &bad);
  }

  void SendAndReceive() {
    bytes[100] = '!';
    SendAndReceive(&bytes[100], mr);
  }

  void SendAndReceive(const char* byte, const ibv_mr* region) {
    Receive();
    MUST(Send(byte, region) == 0);
    ibv_wc wc = {};
    while (ibv_poll_cq(cq, 1, &wc) == 0) {
    }
    MUST(wc.status == IBV_WC_SUCCESS && bytes[sizeof(ibv_grh)] == '!');
  }

  std::array<char, 128> bytes = {};
  ibv_context* context = Open();
  ibv_pd* pd = ibv_alloc_pd(context);
  ibv_mr* mr =
      ibv_reg_mr(pd, bytes.data(), bytes.size(), int{IBV_ACCESS_LOCAL_WRITE});
  ibv_comp_channel* channel = ibv_create_comp_channel(context);
  ibv_cq* cq = ibv_create_cq(context, 8, nullptr, channel, 0);
  ibv_qp* qp = nullptr;
  ibv_ah* ah = nullptr;
};

// Files of its own then take the numbers.
void CloseEverything() {
  Open();
  for (const bool connection_manager : {false, true}) {
    closefrom(3);
    std::array<std::FILE*, 4> files = {};
    for (std::FILE*& file : files) MUST(file = std::tmpfile());
    if (connection_manager) MUST(rdma_create_event_channel());
    Loop().SendAndReceive();
    for (std::FILE* file : files) {
      struct stat status = {};
      MUST(fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size == 0);
    }
  }
}

void UseWhatWasClosed() {
  ibv_context* context = Open();
  closefrom(3);
  usleep(100'000);
  ibv_alloc_pd(context);
}

// With `early`, the process has joined by the time that main exits.
void OutliveMain(bool early) {
  if (early) Open();
  std::thread([main = pthread_self()] {
    pthread_join(main, nullptr);
    usleep(50'000);
    Loop().SendAndReceive();
    std::exit(0);
  }).detach();
  pthread_exit(nullptr);
}

void RunOutOfDescriptors() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit few = {4, files.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  MUST(ibv_get_device_list(nullptr) == nullptr && errno == EMFILE);
  setrlimit(RLIMIT_NOFILE, &files);
  Loop().SendAndReceive();
}

void Detach() {
  MUST(daemon(1, 1) == 0);
  usleep(50'000);
  Loop().SendAndReceive();
  std::puts("the daemon has sent");
}

void ForkAWorker() {
  Loop loop;
  if (fork() == 0) {
    MUST(loop.Send(loop.bytes.data(), loop.mr) == EACCES);
    _exit(ibv_close_device(loop.context));
  }
  int status = -1;
  MUST(wait(&status) > 0 && status == 0);
  loop.SendAndReceive();
}

// Sends from a page whose mapping has changed since it was registered.
void ChangeAPage(std::string_view how) {
  constexpr size_t kSize = 4096;
  const auto map = [](void* where, int flags) {
    return static_cast<char*>(mmap(where, kSize, PROT_READ | PROT_WRITE,
                                   flags | MAP_ANONYMOUS, -1, 0));
  };
  Loop loop;
  char* page =
      map(nullptr, how == "discards_shared" ? MAP_SHARED : MAP_PRIVATE);
  *page = '!';
  const ibv_mr* region = ibv_reg_mr(loop.pd, page, kSize, 0);
  if (how == "protects") {
    MUST(mprotect(page, kSize, PROT_NONE) == 0);
    MUST(ibv_reg_mr(loop.pd, page, kSize, 0) == nullptr && errno == EFAULT);
  } else if (how == "maps_over") {
    MUST(map(page, MAP_PRIVATE | MAP_FIXED) == page);
  } else {
    MUST(madvise(page, kSize, MADV_DONTNEED) == 0);
  }
  loop.SendAndReceive(page, region);
}

void ReadFields() {
  Loop loop;
  pollfd for_room = {.fd = loop.channel->fd, .events = POLLOUT};
  MUST(poll(&for_room, 1, 0) == 0);
  MUST(loop.pd->handle != loop.cq->handle && loop.channel->refcnt == 1);
  loop.qp->handle += 1000;
  MUST(ibv_destroy_qp(loop.qp) == ENOENT);
  loop.SendAndReceive();  // A post does not go by it.
  loop.qp->handle -= 1000;

  const int epoll = epoll_create1(EPOLL_CLOEXEC);
  epoll_event edge = {.events = EPOLLIN | EPOLLET};
  MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, loop.channel->fd, &edge) == 0);
  for (int i = 0; i < 2; ++i) {
    MUST(ibv_req_notify_cq(loop.cq, 0) == 0);
    loop.SendAndReceive();
  }
  MUST(epoll_wait(epoll, &edge, 1, 0) == 1);
  ibv_cq* cq = nullptr;
  void* unused = nullptr;
  MUST(ibv_get_cq_event(loop.channel, &cq, &unused) == 0);
  ibv_ack_cq_events(cq, 1);
  MUST(cq->comp_events_completed == 1);
  MUST(epoll_wait(epoll, &edge, 1, 0) == 0);  // Though one event is left.

  loop.Receive();
  loop.Move(IBV_QPS_ERR, 0);
  ibv_wc wc = {.byte_len = 77};
  while (ibv_poll_cq(cq, 1, &wc) == 0) {
  }
  std::printf("a flush has byte_len %u\n", wc.byte_len);
  MUST(ibv_destroy_qp(loop.qp) == 0 && ibv_destroy_cq(cq) == 0);
  MUST(loop.channel->refcnt == 0);
}

}  // namespace
}  // namespace faultline::runner_tests

int main(int argc, char** argv) {
  namespace scenes = faultline::runner_tests;
  const std::string_view scene = argc == 2 ? argv[1] : "";
  if (scene == "close") {
    scenes::CloseEverything();
  } else if (scene == "use_closed") {
    scenes::UseWhatWasClosed();
  } else if (scene == "main_exits" || scene == "main_joins_and_exits") {
    scenes::OutliveMain(scene != "main_exits");
  } else if (scene == "few_descriptors") {
    scenes::RunOutOfDescriptors();
  } else if (scene == "detaches") {
    scenes::Detach();
  } else if (scene == "forks") {
    scenes::ForkAWorker();
  } else if (scene != "fields") {
    scenes::ChangeAPage(scene);
  } else {
    scenes::ReadFields();
  }
}
