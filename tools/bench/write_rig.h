// Plain verbs for the benchmarks: RC connections that carry RDMA writes.
#ifndef FAULTLINE_TOOLS_BENCH_WRITE_RIG_H_
#define FAULTLINE_TOOLS_BENCH_WRITE_RIG_H_

#include <cstddef>
#include <vector>

#include "transport/verbs/handle.h"

namespace faultline::bench {

class WriteRig {
 public:
  static constexpr int kDepth = 16;

  struct Shape {
    size_t bytes = 8;
    int connections = 1;
    int regions = 1;  // On each side, all over the same bytes.
  };

  WriteRig(Verbs& from, Verbs& to, const Shape& shape);

  // Posts a signalled write on the next connection, with the next regions.
  void Post();
  // Polls until `count` writes, at most kDepth, have completed.
  void Complete(int count);
  bool Delivered() const { return from_.memory == to_.memory; }

 private:
  struct Side {
    Side(Verbs& table, const Shape& shape, char fill);
    void ConnectTo(const Side& peer);

    Verbs& verbs;
    std::vector<char> memory;
    ibv_gid gid{};
    DeviceHandle device;
    PdHandle pd;
    CqHandle cq;
    std::vector<MrHandle> regions;
    std::vector<QpHandle> qps;
  };

  Side from_;
  Side to_;
  size_t next_connection_ = 0;
  size_t next_region_ = 0;
};

}  // namespace faultline::bench

#endif  // FAULTLINE_TOOLS_BENCH_WRITE_RIG_H_
