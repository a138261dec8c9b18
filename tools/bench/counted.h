// The one procedure by which callgrind counts both our transport and UCX. Run
// it with --collect-atstart=no; figures.py reads the parts that it dumps.
#ifndef FAULTLINE_TOOLS_BENCH_COUNTED_H_
#define FAULTLINE_TOOLS_BENCH_COUNTED_H_

#include <unistd.h>
#include <valgrind/callgrind.h>

#include <cstdint>
#include <cstdio>

namespace faultline::bench {

// Messages in flight at once: within the default window of both.
inline constexpr int kBurst = 16;

// `Peers` holds a sender and a receiver in this process, and has:
//   bool Send(), bool Put()  start one 8-byte operation; false to try again
//   void PostReceive()       for one tagged message
//   bool Progress(bool sender)  whether it found work
//   int64_t received(), void CheckPuts()
// Prints "PART OPERATIONS IDLE_POLLS" for each part. The parts idle_sender and
// idle_receiver give the cost of one idle poll, which is taken off the others.
template <typename Peers>
class Counted {
 public:
  explicit Counted(Peers& peers) : peers_(peers) {}

  void Run() {
    Bursts(Part::kNothing, kWarmUpBursts, false);
    Bursts(Part::kNothing, kWarmUpBursts, true);
    Dump("warm_up", 0);
    Dump("tag_send", Bursts(Part::kSender, kBursts, false));
    Dump("tag_recv", Bursts(Part::kReceiver, kBursts, false));
    Dump("tag_recv_alone", Bursts(Part::kReceiver, kBursts, false, 1));
    Dump("put", Bursts(Part::kSender, kBursts, true));
    peers_.CheckPuts();
    Dump("idle_sender", IdlePolls(true));
    Dump("idle_receiver", IdlePolls(false));
  }

 private:
  enum class Part : uint8_t { kNothing, kSender, kReceiver };

  static constexpr int kWarmUpBursts = 64;
  static constexpr int kBursts = 256;
  static constexpr int kSettleMicroseconds = 500;

  static void Toggle(bool counted) {
    if (counted) CALLGRIND_TOGGLE_COLLECT;
  }

  void Dump(const char* name, int operations) {
    CALLGRIND_DUMP_STATS_AT(name);
    std::printf("%s %d %d\n", name, operations, idle_polls_);
    idle_polls_ = 0;
  }

  // Waits, uncounted, for the NIC; then polls until a poll finds nothing.
  void Drain(bool sender, bool counted) {
    usleep(kSettleMicroseconds);
    Toggle(counted);
    while (peers_.Progress(sender)) {
    }
    Toggle(counted);
    if (counted) ++idle_polls_;
  }

  int Bursts(Part part, int bursts, bool puts, int size = kBurst) {
    for (int burst = 0; burst < bursts; ++burst) {
      const int receives = puts ? 0 : size;
      const int64_t expected = peers_.received() + receives;
      Toggle(part == Part::kReceiver);
      for (int i = 0; i < receives; ++i) peers_.PostReceive();
      Toggle(part == Part::kReceiver);
      int started = 0;
      while (started < size || peers_.received() < expected) {
        Toggle(part == Part::kSender);
        while (started < size && (puts ? peers_.Put() : peers_.Send()))
          ++started;
        Toggle(part == Part::kSender);
        Drain(false, part == Part::kReceiver);
        Drain(true, part == Part::kSender);
      }
    }
    return bursts * size;
  }

  // As far apart as those of Bursts, since what an idle poll does depends on
  // how long ago the last one was.
  int IdlePolls(bool sender) {
    for (int i = 0; i < kBursts; ++i) {
      Drain(false, !sender);
      Drain(true, sender);
    }
    return kBursts;
  }

  Peers& peers_;
  int idle_polls_ = 0;
};

}  // namespace faultline::bench

#endif  // FAULTLINE_TOOLS_BENCH_COUNTED_H_
