// RDMA writes over many connections and regions, by plain verbs.
#ifndef FAULTLINE_TOOLS_BENCH_WRITE_RIG_H_
#define FAULTLINE_TOOLS_BENCH_WRITE_RIG_H_

#include <cstddef>
#include <random>
#include <vector>

#include "tools/bench/rc_side.h"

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

  // Posts kDepth signalled writes, each with a connection and regions that are
  // drawn at random, and polls until they have completed.
  void WriteBurst();
  bool Delivered() const { return source_ == target_; }

 private:
  void Post();

  std::vector<char> source_;
  std::vector<char> target_;
  RcSide from_;
  RcSide to_;
  std::minstd_rand random_;
};

}  // namespace faultline::bench

#endif  // FAULTLINE_TOOLS_BENCH_WRITE_RIG_H_
