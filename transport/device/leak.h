// For memory that a NIC or a stuck thread may still reach.
#ifndef FAULTLINE_TRANSPORT_DEVICE_LEAK_H_
#define FAULTLINE_TRANSPORT_DEVICE_LEAK_H_

#include <atomic>

namespace faultline::internal {

// Keeps `object` for the life of the process, where a leak checker can see that
// this is meant. Takes no lock, so a forked child may call it.
inline void LeakOnPurpose(const void* object) {
  struct Node {
    const void* object;
    Node* next;
  };
  static std::atomic<Node*> head{nullptr};
  auto* node = new Node{object, nullptr};
  node->next = head.exchange(node);
}

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_DEVICE_LEAK_H_
