// The one procedure by which callgrind counts our transport, UCX and bare
// verbs. Run it with --collect-atstart=no; figures.py reads what it dumps.
#ifndef FAULTLINE_TOOLS_BENCH_COUNTED_H_
#define FAULTLINE_TOOLS_BENCH_COUNTED_H_

#include <unistd.h>
#include <valgrind/callgrind.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

#include "tools/bench/support.h"

namespace faultline::bench {

// Messages in flight at once: within the default window of all three.
inline constexpr int kBurst = 16;
inline constexpr size_t kWordBytes = 8;
inline constexpr size_t kPageBytes = 16 << 10;
inline constexpr size_t kLargeBytes = 256 << 10;
inline constexpr int kPages = 256;

// Where the pieces of a batch lie, at both ends. No two in a row are
// neighbours.
constexpr size_t OffsetOfPage(size_t page) {
  return page * 101 % kPages * kPageBytes;
}

// Every operation copies the start of `source` to the start of `target`, and a
// batch all of it.
struct Payloads {
  Payloads() {
    for (size_t i = 0; i < source.size(); ++i)
      source[i] = static_cast<char>(1 + i % 251);
  }

  std::vector<char> source = std::vector<char>(kPages * kPageBytes);
  std::vector<char> target = std::vector<char>(source.size());
  int64_t results = 0;  // Counted by each callback that is told of success.
};

enum Side : uint8_t { kNeither, kNear, kFar, kBoth };

// `Peers` holds two ends in this process. Those that start something return
// false to be tried again, and are for the near end unless they take a Side:
//   Send(Side), Put()            8 bytes, with no callback
//   SendWithCallback()           8 bytes
//   PutPage(), SendLarge()       from registered memory, with a callback
//   PutPages()                   with one callback for all
//   Receive(Side)                8 bytes, into plain memory, with a callback
//   ReceiveLarge()               at the far end, into registered memory
//   bool Progress(Side)          whether it found work
// Prints "PART OPERATIONS" for each part.
template <typename Peers>
class Counted {
 public:
  Counted(Peers& peers, Payloads& payloads)
      : peers_(peers), payloads_(payloads) {}

  void Run() {
    const auto nothing = [] {};
    const auto send = [this] { return peers_.Send(kNear); };
    const auto receive = [this] { peers_.Receive(kFar); };
    Bursts<kNear>("tag_send", {.results = 1}, send, receive);
    Bursts<kFar>("tag_recv", {.results = 1}, send, receive);
    Bursts<kFar>("tag_recv_alone", {.results = 1, .burst = 1}, send, receive);
    Bursts<kNear>("put", {}, [this] { return peers_.Put(); }, nothing);
    Part("pingpong", {.burst = 1}, [this] { PingPong(); });
    Bursts<kNear>(
        "callback_send", {.results = 2},
        [this] { return peers_.SendWithCallback(); }, receive);
    Bursts<kNear>(
        "zero_copy_put", {.bytes = kPageBytes, .results = 1, .rounds = 64},
        [this] { return peers_.PutPage(); }, nothing);
    Bursts<kBoth>(
        "rendezvous",
        {.bytes = kLargeBytes, .results = 2, .burst = 1, .rounds = 128},
        [this] { return peers_.SendLarge(); },
        [this] { peers_.ReceiveLarge(); });
    Bursts<kNear>(
        "batch_piece",
        {.bytes = kPages * kPageBytes,
         .results = 1,
         .burst = 1,
         .rounds = 8,
         .pieces = kPages},
        [this] { return peers_.PutPages(); }, nothing);
  }

 private:
  struct Shape {
    size_t bytes = kWordBytes;  // These two are of one operation.
    int results = 0;
    int burst = kBurst;
    int rounds = 256;
    int pieces = 1;
  };

  template <bool kCounted>
  static void Toggle() {
    if (kCounted) CALLGRIND_TOGGLE_COLLECT;
  }

  // Polls until a poll finds nothing, and counts that one too. First it waits,
  // uncounted and in virtual time, for as long as the NIC can need.
  template <bool kCounted>
  void Drain(Side side, size_t bytes) {
    constexpr size_t kLatencyMicroseconds = 20;
    constexpr size_t kBytesAMicrosecond = 10'000;
    usleep(kLatencyMicroseconds + bytes / kBytesAMicrosecond);
    Toggle<kCounted>();
    while (peers_.Progress(side)) {
    }
    Toggle<kCounted>();
  }

  template <typename Round>
  void Part(const char* name, const Shape& shape, Round round) {
    for (int i = 0; i < shape.rounds / 2; ++i) round();
    std::ranges::fill(payloads_.target, 0);
    CALLGRIND_ZERO_STATS;
    for (int i = 0; i < shape.rounds; ++i) round();
    CALLGRIND_DUMP_STATS_AT(name);
    Must(std::memcmp(payloads_.source.data(), payloads_.target.data(),
                     shape.bytes) == 0,
         "the bytes are wrong");
    std::printf("%s %d\n", name, shape.rounds * shape.burst * shape.pieces);
  }

  template <Side kCounted, typename Start, typename Receive>
  void Bursts(const char* name, const Shape& shape, Start start,
              Receive receive) {
    constexpr bool kCountsNear = (kCounted & kNear) != 0;
    constexpr bool kCountsFar = (kCounted & kFar) != 0;
    Part(name, shape, [&, burst = shape.burst] {
      const int64_t due = payloads_.results + int64_t{burst} * shape.results;
      Toggle<kCountsFar>();
      for (int i = 0; i < burst; ++i) receive();
      Toggle<kCountsFar>();
      for (int started = 0; started < burst || payloads_.results < due;) {
        Toggle<kCountsNear>();
        while (started < burst && start()) ++started;
        Toggle<kCountsNear>();
        Drain<kCountsFar>(kFar, shape.bytes * burst);
        Drain<kCountsNear>(kNear, 0);
      }
    });
  }

  void PingPong() {
    const int64_t before = payloads_.results;
    peers_.Receive(kFar);
    Toggle<true>();
    peers_.Receive(kNear);
    const bool sent = peers_.Send(kNear);
    Toggle<true>();
    Must(sent, "a lone send had to wait");
    while (payloads_.results == before) Drain<false>(kFar, 0);
    Must(peers_.Send(kFar), "a lone send had to wait");
    while (payloads_.results == before + 1) Drain<true>(kNear, 0);
  }

  Peers& peers_;
  Payloads& payloads_;
};

}  // namespace faultline::bench

#endif  // FAULTLINE_TOOLS_BENCH_COUNTED_H_
