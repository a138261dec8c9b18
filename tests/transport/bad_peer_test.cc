// A peer whose messages are wrong can fail its own connection, and no more.
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tests/transport/pair.h"
#include "transport/channel/wire.h"

namespace faultline::transport_tests {
namespace {

using internal::Control;
using internal::Header;
using internal::WireKind;
using scenarios::Pattern;

// A message on a pooled lane, as the peer is about to send it.
struct OnWire {
  Header header;
  union {
    Control control;
    internal::RtsBody rts;
  };
};

// May change the message and its length.
using Tamper = std::function<void(OnWire& message, uint32_t& length)>;

// Makes a correct transport into a bad peer.
class TamperingVerbs : public ForwardingVerbs {
 public:
  TamperingVerbs(Verbs& below, const Tamper& tamper)
      : ForwardingVerbs(below), tamper_(tamper) {}

  int PostSend(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) override {
    std::vector<std::pair<void*, OnWire>> inlined;
    for (ibv_send_wr* each = wr; tamper_ && each != nullptr;
         each = each->next) {
      if (each->opcode != IBV_WR_SEND) continue;
      // Inline or not, the transport's buffer is at least this large.
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      void* bytes = reinterpret_cast<void*>(each->sg_list->addr);
      OnWire message;
      std::memcpy(&message, bytes, sizeof message);
      if ((each->send_flags & IBV_SEND_INLINE) != 0) {
        inlined.emplace_back(bytes, message);
      }
      tamper_(message, each->sg_list->length);
      std::memcpy(bytes, &message, sizeof message);
    }
    const int result = below().PostSend(qp, wr, bad_wr);
    // The transport uses part of an inline header again.
    for (const auto& [bytes, original] : inlined) {
      std::memcpy(bytes, &original, sizeof original);
    }
    return result;
  }

 private:
  const Tamper& tamper_;
};

// The client is the bad peer. Each of the server's buffers has guards around
// it.
class BadPeerTrial {
 public:
  explicit BadPeerTrial(const scenarios::Setup& setup) {
    pair_.world.AddLayer([this](sim::Host& host, Verbs& below) {
      return host.name() == "client"
                 ? std::make_unique<TamperingVerbs>(below, tamper_)
                 : nullptr;
    });
    pair_.Connect(setup);
  }

  // Returns the state in which that leaves the server's endpoint.
  absl::Status Talk(Tamper tamper) {
    tamper_ = std::move(tamper);
    results_.clear();
    for (uint64_t tag = 1; tag <= 6; ++tag) {
      const size_t size = tag % 2 == 0 ? 900 : 20;
      Exchange(pair_.to_server, pair_.to_client, tag, size);
      Exchange(pair_.to_client, pair_.to_server, tag, size);
      pair_.to_server.Signal(tag, nullptr).IgnoreError();
      pair_.Settle();
    }
    absl::Status status = pair_.to_client.info().status;
    tamper_ = nullptr;
    pair_.to_server.Close(absl::ZeroDuration());
    pair_.to_client.Close(absl::ZeroDuration());
    for (Result& result : results_) {
      EXPECT_TRUE(pair_.Until([&result] { return result.has_value(); }));
    }
    for (const std::string& memory : memory_) {
      EXPECT_EQ(memory.substr(0, kGuard), std::string(kGuard, '#'));
      EXPECT_EQ(memory.substr(memory.size() - kGuard),
                std::string(kGuard, '#'));
    }
    memory_.clear();
    pair_.Reconnect();
    return status;
  }

  void ExpectThatAGoodPeerIsServed() {
    EXPECT_EQ(Talk(nullptr), absl::OkStatus());
    EXPECT_EQ(results_.size(), 24);
    for (Result& result : results_) EXPECT_EQ(result->status, absl::OkStatus());
  }

 private:
  static constexpr size_t kGuard = 64;

  Buffer Guarded(size_t size) {
    std::string& memory = memory_.emplace_back(size + 2 * kGuard, '#');
    std::memset(memory.data() + kGuard, 0, size);
    return {memory.data() + kGuard, size};
  }

  void Exchange(Endpoint& from, Endpoint& to, uint64_t tag, size_t size) {
    if (!to.Receive(tag, Guarded(size), results_.emplace_back().callback())
             .ok()) {
      results_.pop_back();
    }
    if (!from.Send(tag, Guarded(size), results_.emplace_back().callback(),
                   {.synchronous = tag == 3})
             .ok()) {
      results_.pop_back();
    }
  }

  Tamper tamper_;
  std::deque<std::string> memory_;
  std::deque<Result> results_;
  Pair pair_;
};

TEST(BadPeer, EachViolationIsNamed) {
  using enum WireKind;
  const struct {
    WireKind kind;
    void (*change)(OnWire&);
    const char* words;
  } cases[] = {
      {kEager, [](OnWire& m) { ++m.header.length; }, "wrong byte_len"},
      {kEager, [](OnWire& m) { ++m.header.epoch; }, "epoch or sequence"},
      {kEager, [](OnWire& m) { ++m.header.sequence; }, "epoch or sequence"},
      {kEager, [](OnWire& m) { m.header.kind = WireKind{99}; }, "unknown kind"},
      {kEager, [](OnWire& m) { m.header.kind = kGoodbye; }, "wrong lane"},
      {kEager, [](OnWire& m) { m.header.kind = kActive; }, "no handler"},
      {kEager, [](OnWire& m) { m.header.kind = kRts; }, "wrong length"},
      {kEager, [](OnWire& m) { m.header.matching_context = 65537; },
       "not take"},
      {kSyncEager, [](OnWire& m) { m.rts.length = 5000; }, "wrong length"},
      {kCts, [](OnWire& m) { m.control.credits[1] = 5; }, "more credits"},
      {kCts, [](OnWire& m) { m.header.tag ^= 1ULL << 40; }, "no RTS"},
      {kCts, [](OnWire& m) { ++m.control.length; }, "does not fit"},
      {kCts, [](OnWire& m) { m.control.last = 0; }, "does not fit"},
      {kCts, [](OnWire& m) { m.header.kind = kFin; }, "no CTS"},
  };
  BadPeerTrial trial(scenarios::FiveLanes());
  for (const auto& each : cases) {
    const absl::Status status = trial.Talk([&each](OnWire& message, uint32_t&) {
      if (message.header.kind == each.kind) each.change(message);
    });
    EXPECT_TRUE(Says(status, absl::StatusCode::kDataLoss, each.words));
  }
  trial.ExpectThatAGoodPeerIsServed();
}

// On one lane, the receives of other purposes would have room for it.
TEST(BadPeer, AMessageBeyondItsCreditsIsRefused) {
  const Tamper signal_to_message = [](OnWire& message, uint32_t&) {
    WireKind& kind = message.header.kind;
    if (kind == WireKind::kSignal) kind = WireKind::kEager;
  };
  Pair pair;
  pair.world.AddLayer([&](sim::Host&, Verbs& below) {
    return std::make_unique<TamperingVerbs>(below, signal_to_message);
  });
  const ContextOptions options = {.data = {.lanes = {{.receive_depth = 4}}}};
  pair.Connect({"OneLane", options, options});
  while (pair.to_server.Send(1, std::string("a"), nullptr).ok()) {
  }
  ASSERT_EQ(pair.to_server.Signal(1, nullptr), absl::OkStatus());
  pair.world.RunFor(absl::Milliseconds(1));
  pair.Settle();
  EXPECT_TRUE(Says(pair.to_client.info().status, absl::StatusCode::kDataLoss,
                   "without a credit"));
}

TEST(BadPeer, RandomDamageStaysInItsConnection) {
  for (const scenarios::Setup& setup :
       {scenarios::FiveLanes(), scenarios::OneLaneWithSrq()}) {
    BadPeerTrial trial(setup);
    int failed = 0;
    for (uint64_t seed = 1; seed <= 100 && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      std::mt19937_64 random(seed);
      const absl::Status status =
          trial.Talk([&](OnWire& message, uint32_t& length) {
            if (random() % 6 != 0) return;
            auto* bytes = reinterpret_cast<unsigned char*>(&message);
            const uint64_t way = random() % 6;
            const uint64_t value = random();
            if (way == 0) {
              message.header.kind = static_cast<WireKind>(value % 12);
            } else if (way == 1) {
              message.header.length = length = 1 + value % sizeof message;
            } else if (way == 2) {
              std::memset(bytes + 16 + value % 6 * 8, 0xff, 8);
            } else {
              bytes[value % sizeof message] ^= 1 << (value >> 32) % 8;
            }
          });
      failed += status.ok() ? 0 : 1;
    }
    EXPECT_GT(failed, 30) << "the damage did not reach the parsers";
    trial.ExpectThatAGoodPeerIsServed();
  }
}

// The server's credits are inflated on their way, so the client overruns them.
TEST(BadPeer, SendingWithoutCreditsCannotGrowTheReceiver) {
  scenarios::Setup setup = scenarios::OneLaneWithSrq();
  setup.server.data.max_unexpected_bytes = 0;
  int sent = 0;
  int granted = 0;
  const Tamper inflate = [&](OnWire& message, uint32_t&) {
    if (message.header.kind != WireKind::kCredits || sent < 4) return;
    if (granted++ == 0) message.control.credits[internal::kMessages] = 4;
  };
  Pair pair;
  pair.world.AddLayer([&](sim::Host& host, Verbs& below) {
    return host.name() == "server"
               ? std::make_unique<TamperingVerbs>(below, inflate)
               : nullptr;
  });
  pair.Connect(setup);
  ASSERT_TRUE(pair.Until([&] {
    if (pair.to_server.Send(1, {}, nullptr).ok()) ++sent;
    return pair.to_client.info().state == EndpointState::kFailed;
  }));
  EXPECT_TRUE(Says(pair.to_client.info().status, absl::StatusCode::kDataLoss,
                   "without a credit"));
  int kept = 0;
  while (pair.server->ClaimMessage(1)) ++kept;
  EXPECT_EQ(kept, 4);
}

TEST(BadPeer, AnEditedKeyReachesNothingBeyondItsRegion) {
  std::string memory(200, '#');
  Pair pair;
  pair.Connect();
  const Region region =
      *pair.server->Register(memory.data(), 100, {.remote_write = true});
  std::string bytes = region.Key()->Serialize();
  bytes[10] = static_cast<char>(200);  // The low byte of the size.
  Result put;
  ASSERT_EQ(pair.to_server.Put(Pattern(1, 8), *RemoteKey::Parse(bytes), 96,
                               put.callback()),
            absl::OkStatus());
  EXPECT_TRUE(Says(pair.Wait(put).status, absl::StatusCode::kPermissionDenied,
                   "REM_ACCESS_ERR"));
  EXPECT_EQ(memory, std::string(200, '#'));
}

TEST(BadPeer, KeysAndParametersParseOrAreRefused) {
  std::mt19937_64 random(1);
  int keys = 0;
  int parameters = 0;
  for (int i = 0; i < 20'000; ++i) {
    std::string bytes(random() % 2 == 0 ? 24 : random() % 120, 0);
    for (char& byte : bytes) {
      byte = static_cast<char>(random() % 2 == 0 ? random() % 2 : random());
    }
    if (const auto key = RemoteKey::Parse(bytes); key.ok()) {
      ++keys;
      EXPECT_EQ(key->Serialize(), bytes);
    }
    if (const auto parsed = internal::Parameters::Parse(bytes); parsed.ok()) {
      ++parameters;
      EXPECT_GE(parsed->message_buffer_bytes, internal::kEagerOverhead);
      EXPECT_GE(parsed->windows[internal::kControl],
                internal::kMinControlWindow);
      for (const int window : parsed->windows) {
        EXPECT_LE(window, internal::kMaxWindow);
      }
    }
  }
  EXPECT_GT(keys, 20);
  EXPECT_GT(parameters, 20);
}

}  // namespace
}  // namespace faultline::transport_tests
