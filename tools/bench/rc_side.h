// Plain verbs for the benchmarks: one end of some RC connections.
#ifndef FAULTLINE_TOOLS_BENCH_RC_SIDE_H_
#define FAULTLINE_TOOLS_BENCH_RC_SIDE_H_

#include <cstdint>
#include <vector>

#include "transport/verbs/handle.h"

namespace faultline::bench {

struct RcSide {
  struct Shape {
    int connections = 1;
    uint32_t depth = 16;  // Of each queue.
    uint32_t inline_bytes = 0;
  };

  RcSide(Verbs& table, const Shape& shape);
  void ConnectTo(const RcSide& peer);
  // The peer may write it.
  const ibv_mr& Register(std::vector<char>& memory);

  Verbs& verbs;
  ibv_gid gid{};
  DeviceHandle device;
  PdHandle pd;
  CqHandle cq;
  std::vector<MrHandle> regions;
  std::vector<QpHandle> qps;
};

}  // namespace faultline::bench

#endif  // FAULTLINE_TOOLS_BENCH_RC_SIDE_H_
