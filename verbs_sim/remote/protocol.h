// What `faultline run` and its client processes share.
//
// A client joins through a Unix socket, and is sent two pieces of shared
// memory: a mailbox of its own and the run's SharedState. It then makes one
// call at a time through the mailbox. The socket stays open to wake the runner,
// to carry descriptors, and so that each side learns of the other's death.
#ifndef FAULTLINE_VERBS_SIM_REMOTE_PROTOCOL_H_
#define FAULTLINE_VERBS_SIM_REMOTE_PROTOCOL_H_

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "stacks/unwind.h"

namespace faultline::sim::remote {

inline constexpr uint32_t kProtocolVersion = 5;

// Names the run's private directory, which holds the socket.
inline constexpr const char* kRunVariable = "FAULTLINE_RUN";
inline constexpr const char* kHostVariable = "FAULTLINE_HOST";
inline constexpr const char* kDefaultHost = "host0";
// libibverbs' own. OpenDevice's second argument says whether the client has it.
inline constexpr const char* kDisassociateVariable =
    "RDMAV_ALLOW_DISASSOC_DESTROY";
inline constexpr const char* kSocketName = "socket";

using Name = std::array<char, 256>;  // Ends with a zero.

inline Name ToName(const std::string& text) {
  Name name = {};
  text.copy(name.data(), name.size() - 1);
  return name;
}

struct JoinRequest {
  uint32_t version = kProtocolVersion;
  Name host = {};
  Name program = {};
  uint32_t under_valgrind = 0;
};

// Comes with the descriptors of the mailbox and the shared state, unless
// refused.
struct JoinReply {
  Name refusal = {};
  int process = 0;               // From 1 on each host.
  pid_t pid = 0;                 // As the runner sees the client.
  uint64_t mailbox_address = 0;  // Where the runner has mapped it.
};

enum class Service : uint8_t {
  kVerbs,    // `code` is a Verb.
  kCm,       // `code` is a CmOp.
  kReports,  // The runner's own business: faults, traces, leaks.
};

// Each argument and result travels as one word. A handle is the simulator's own
// pointer, which the simulator checks; any other pointer leads into the
// mailbox's data, as the runner has mapped it.
template <typename T>
uint64_t ToWord(const T& value) {
  if constexpr (std::is_pointer_v<T>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

template <typename T>
T FromWord(uint64_t word) {
  if constexpr (std::is_pointer_v<T>) {
    return std::bit_cast<T>(word);
  } else {
    return static_cast<T>(word);
  }
}

union AnyObject {
  ibv_context context;
  ibv_pd pd;
  ibv_mr mr;
  ibv_mw mw;
  ibv_comp_channel channel;
  ibv_cq cq;
  ibv_srq srq;
  ibv_qp qp;
  ibv_ah ah;
};

// GetDeviceList leaves these in the mailbox's data, and their number in
// ClientMailbox::extra.
struct ListedDevice {
  ibv_device* handle;
  ibv_device device;
};

// How one thread of a client is spending its time, for the hang detector.
struct PollingThread {
  std::atomic<pid_t> thread;
  std::atomic<uint64_t> empty_polls;
};

// Ranges that the client has unmapped. Any of its threads may add one at any
// time; if the runner falls a whole ring behind, the oldest are lost.
struct UnmapRing {
  struct Entry {
    std::atomic<uint64_t> number;  // From 1; stored last.
    std::atomic<uint64_t> address;
    std::atomic<uint64_t> length;
  };
  std::atomic<uint64_t> added;
  std::array<Entry, 256> entries;
};

// What the NIC has written to a client under valgrind, which cannot see another
// process's writes. Each answer brings those since the one before.
struct WrittenRanges {
  struct Range {
    uint64_t address;
    uint64_t length;
  };
  size_t count;
  std::array<Range, 65536> ranges;
};

struct ClientMailbox {
  enum State : uint32_t { kIdle, kAsked, kAskedAndAsleep };
  static constexpr size_t kDataBytes = size_t{16} << 20;

  // The client fills in a call and stores kAsked; the runner answers and stores
  // kIdle. A futex.
  std::atomic<uint32_t> state;
  pid_t thread;  // Who asks.
  Service service;
  uint8_t code;
  bool has_descriptor;  // The answer has sent one through the socket.
  int error;            // errno, both ways.
  std::array<uint64_t, 6> arguments;
  // An argument in whose struct the client has overwritten `handle` or
  // `context`, or null.
  const void* garbled;
  uint64_t result;
  uint64_t extra;
  AnyObject object;            // As the call made or changed it.
  stacks::AddressText caller;  // Empty if the client has not read its stack.

  // 1 while a thread naps between empty polls. A futex.
  alignas(64) std::atomic<uint32_t> napping;
  std::atomic<uint32_t> news;  // Counts the process's completions.

  alignas(64) std::atomic<bool> exiting;  // It has called exit.
  std::atomic<bool> sanitizer_reported;
  stacks::AddressText reported_at;
  std::atomic<bool> read_clock;      // Since the runner last cleared this.
  std::atomic<int> blocked_threads;  // Waiting inside a verb or a CM call.
  std::array<PollingThread, 64> pollers;
  UnmapRing unmapped;
  WrittenRanges written;

  alignas(64) std::array<std::byte, kDataBytes> data;
};

// The runner needs two copies to move bytes between two clients. Either of them
// needs one, so the runner offers the work to whichever is waiting anyway.
struct CopyJob {
  enum State : uint32_t { kNone, kOffered, kTaken, kDone, kFailed };
  static constexpr uint64_t kStates = 8;

  // The job's number times kStates, plus its state.
  std::atomic<uint64_t> ticket;
  std::atomic<pid_t> from;
  std::atomic<pid_t> to;
  std::atomic<uint64_t> from_address;
  std::atomic<uint64_t> to_address;
  std::atomic<uint64_t> length;
};

struct SharedState {
  // A CQ with this flag has none of its own, and is always asked about.
  static constexpr uint32_t kNoFlag = 0;
  // More than the largest plan has room to name and to wait for.
  static constexpr size_t kMaxMoments = 1 << 16;

  // The run's time is CLOCK_MONOTONIC less this, unless it is deterministic.
  std::atomic<int64_t> epoch_ns;

  // For a deterministic run, in which calls are hypercalls.
  bool deterministic;
  bool wants_steps_after;  // Otherwise nothing can happen after a verb.
  int64_t virtual_now_ns;
  uint32_t free_polls;  // So many empty polls need not be told of.
  // And whether its next poll of a CQ need not be announced as a step.
  std::atomic<bool> next_poll_is_free;

  // Each post brings its stack, as every call of the control path does.
  bool wants_stacks_of_posts;
  std::atomic<bool> faults_stopped;

  // When each named rule of the plan first fired, in the order of firing.
  struct Moment {
    uint64_t rule;
    int64_t time_ns;
  };
  std::atomic<uint32_t> moment_count;
  std::array<Moment, kMaxMoments> moments;

  // While this is set, the runner looks at the mailboxes without being told.
  alignas(64) std::atomic<bool> runner_awake;
  alignas(64) CopyJob copy;
  // Clear while a poll of the CQ would find nothing.
  alignas(64) std::array<std::atomic<bool>, 65536> cq_flags;
};

}  // namespace faultline::sim::remote

#endif  // FAULTLINE_VERBS_SIM_REMOTE_PROTOCOL_H_
