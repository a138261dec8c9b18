// An ordinary GoogleTest binary, which knows nothing of Faultline. The rule in
// BUILD runs it once for each fault, and for each place where a thread can lag.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace {

ibv_qp_init_attr SmallQp() {
  return {.cap = {.max_send_wr = 1, .max_recv_wr = 1}, .qp_type = IBV_QPT_RC};
}

// The code under test: it accepts connections on a thread of its own.
class Acceptor {
 public:
  ~Acceptor() {
    stop_ = true;
    if (thread_.joinable()) thread_.join();
    for (rdma_cm_id* client : clients_) rdma_destroy_ep(client);
    if (listener_ != nullptr) rdma_destroy_id(listener_);
    if (channel_ != nullptr) rdma_destroy_event_channel(channel_);
  }

  bool Listen(uint16_t port) {
    sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(port)};
    channel_ = rdma_create_event_channel();
    if (channel_ == nullptr || fcntl(channel_->fd, F_SETFL, O_NONBLOCK) != 0 ||
        rdma_create_id(channel_, &listener_, nullptr, RDMA_PS_TCP) != 0 ||
        rdma_bind_addr(listener_, reinterpret_cast<sockaddr*>(&any)) != 0 ||
        rdma_listen(listener_, 1) != 0) {
      return false;
    }
    thread_ = std::thread([this] {
      while (!stop_) HandleEvent();
    });
    return true;
  }

  size_t clients() {
    std::lock_guard lock(mutex_);
    return clients_.size();
  }

 private:
  void HandleEvent() {
    pollfd ready = {.fd = channel_->fd, .events = POLLIN};
    if (poll(&ready, 1, /*timeout=*/500) != 1) return;
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(channel_, &event) != 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(500));
      return;
    }
    const bool request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
    rdma_cm_id* id = event->id;
    rdma_ack_cm_event(event);
    if (request && !Accept(id)) rdma_destroy_ep(id);
  }

  bool Accept(rdma_cm_id* id) {
    ibv_qp_init_attr qp = SmallQp();
    if (rdma_create_qp(id, nullptr, &qp) != 0) return false;
    // Take this lock after rdma_accept instead, and a whole sweep shows a
    // client that is connected before it is counted.
    std::lock_guard lock(mutex_);
    if (rdma_accept(id, nullptr) != 0) return false;
    clients_.push_back(id);
    return true;
  }

  rdma_event_channel* channel_ = nullptr;
  rdma_cm_id* listener_ = nullptr;
  std::thread thread_;
  std::atomic<bool> stop_ = false;
  std::mutex mutex_;
  std::vector<rdma_cm_id*> clients_;
};

// A connected id, or null.
rdma_cm_id* Connect(const char* port) {
  const rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* address = nullptr;
  if (rdma_getaddrinfo("127.0.0.1", port, &hints, &address) != 0) {
    return nullptr;
  }
  ibv_qp_init_attr qp = SmallQp();
  rdma_cm_id* id = nullptr;
  const bool made = rdma_create_ep(&id, address, nullptr, &qp) == 0;
  rdma_freeaddrinfo(address);
  if (!made) return nullptr;
  // It also returns 0 when the device is removed meanwhile.
  if (rdma_connect(id, nullptr) == 0 &&
      id->event->event == RDMA_CM_EVENT_ESTABLISHED) {
    return id;
  }
  rdma_destroy_ep(id);
  return nullptr;
}

// A fault may keep the client out. It may not bring a wrong count, a crash, a
// hang or a leak, and nor may any order of the two threads.
TEST(Acceptor, CountsAClientOnceItIsConnected) {
  Acceptor acceptor;
  if (!acceptor.Listen(7471)) GTEST_SKIP() << "cannot listen";
  rdma_cm_id* client = Connect("7471");
  if (client == nullptr) GTEST_SKIP() << "cannot connect";
  EXPECT_EQ(acceptor.clients(), 1U);
  rdma_destroy_ep(client);
}

}  // namespace
