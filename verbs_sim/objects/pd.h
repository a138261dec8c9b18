// A protection domain, and the regions, windows and address handles in it.
#ifndef FAULTLINE_VERBS_SIM_OBJECTS_PD_H_
#define FAULTLINE_VERBS_SIM_OBJECTS_PD_H_

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "verbs_sim/checks/pinned_pages.h"
#include "verbs_sim/fabric/topology.h"
#include "verbs_sim/objects/device_resources.h"
#include "verbs_sim/objects/object.h"
#include "verbs_sim/objects/object_info.h"

namespace faultline::sim::nic {

struct Pd final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kPd;
  using Object::Object;

  ibv_pd abi = {};
};

// What a memory key stands for: a region or a window.
struct KeyOwner : Object {
  using Object::Object;

  bool Covers(uint64_t address, uint64_t bytes) const {
    return address >= iova && bytes <= length &&
           address - iova <= length - bytes;
  }

  Pd* pd = nullptr;
  uint32_t rkey = 0;
  uint32_t lkey = 0;
  unsigned access = 0;
  uint64_t iova = 0;  // What requests call its first byte.
  uint64_t base = 0;  // Where that byte is in the process.
  uint64_t length = 0;
};

struct Mr final : KeyOwner {
  static constexpr ObjectKind kKind = ObjectKind::kMr;
  using KeyOwner::KeyOwner;
  void Release() override {
    resources.keys.Remove(rkey);
    pin.reset();
  }

  std::optional<Pin> pin;
  void* address = nullptr;  // As the caller knows it.
  bool reported = false;    // One dma-after-free for each region is enough.
  ibv_mr abi = {};
};

// Bytes of a process that a key lets the NIC reach.
struct DmaRange {
  Mr* region;
  uint64_t address;
  uint64_t length;  // Never 0.
};

struct Mw final : KeyOwner {
  static constexpr ObjectKind kKind = ObjectKind::kMw;
  using KeyOwner::KeyOwner;
  void Release() override { resources.keys.Remove(rkey); }
  void Unbind() {
    if (region != nullptr) Drop(*std::exchange(region, nullptr));
    length = 0;
  }

  ibv_mw_type type = IBV_MW_TYPE_1;
  Mr* region = nullptr;  // Null while it is not bound.
  int qp_ordinal = 0;    // Type 2 serves only the QP that bound it.
  ibv_mw abi = {};
};

struct Ah final : Object {
  static constexpr ObjectKind kKind = ObjectKind::kAh;
  using Object::Object;

  Pd* pd = nullptr;
  ResolvedPath path;
  ibv_ah abi = {};
};

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_OBJECTS_PD_H_
