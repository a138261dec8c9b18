// The goodbye, and a reconnect.
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tests/releases/session.h"

namespace faultline::releases {
namespace {

constexpr uint64_t kLastMessages = 8;
constexpr size_t kShortBytes = 100;
constexpr uint64_t kUnreadTag = 5;
constexpr uint64_t kResumingTag = 6;
constexpr uint32_t kResumingCookie = 7;
constexpr uint16_t kContextsInUse[] = {0, kMatchingContext};

void AwaitClosed(Session& s) {
  const EndpointInfo& info = s.peer().info();
  s.Until(
      [&] {
        return info.state == EndpointState::kClosed ||
               info.state == EndpointState::kFailed;
      },
      "the goodbye");
  s.Check(info.status);
  s.Check(info.state == EndpointState::kClosed, "the close is graceful");
}

void SendAndClose(Session& s) {
  s.Connect();
  s.Meet();
  for (uint64_t tag = 0; tag < kLastMessages; ++tag) {
    const std::string& bytes = s.Keep(Pattern(tag, kShortBytes));
    s.Start([&](Callback&& done) {
      return s.peer().Send(tag, bytes, std::move(done));
    });
  }
  s.peer().Close(absl::Seconds(10));
  AwaitClosed(s);
}

void ReceiveUntilClosed(Session& s) {
  s.Connect();
  for (uint64_t tag = 0; tag < kLastMessages; ++tag) {
    std::string& bytes = s.Keep(std::string(kShortBytes, 0));
    s.Start(
        [&](Callback&& done) {
          return s.peer()
              .Receive(tag, absl::MakeSpan(bytes), std::move(done))
              .status();
        },
        [&s, &bytes, tag](const Completion& result) {
          s.Check(result.status);
          s.CheckBytes(bytes, Pattern(tag, kShortBytes));
        });
  }
  s.Meet();
  AwaitClosed(s);
}

// The first receive of its matching context since a reconnect.
void ReceiveAfterReconnect(Session& s, Session::Operation receive) {
  const Completion result = s.Try(receive);
  if (!absl::IsDataLoss(result.status) || !s.options().may_suspect_loss) {
    return s.Check(result.status);
  }
  s.Check(result.source == s.peer().id(), "a loss names its source");
  s.Do(receive);
}

void SendShort(Session& s, uint64_t tag, uint16_t matching_context) {
  const std::string bytes = Pattern(tag, kShortBytes);
  s.Do([&](Callback&& done) {
    return s.peer().Send(tag, bytes, std::move(done),
                         {.matching_context = matching_context});
  });
}

// Both ends do this: uses each matching context, with a key from before.
void Resume(Session& s, const RemoteKey& key, const std::string& memory) {
  std::string bytes(kShortBytes, 0);
  s.Do([&](Callback&& done) {
    return s.peer()
        .Receive(kUnreadTag, absl::MakeSpan(bytes), std::move(done))
        .status();
  });
  s.CheckBytes(bytes, Pattern(kUnreadTag, kShortBytes));
  for (const uint16_t context : kContextsInUse) {
    SendShort(s, kResumingTag, context);
    bytes.assign(kShortBytes, 0);
    ReceiveAfterReconnect(s, [&](Callback&& done) {
      return s.peer()
          .Receive(kResumingTag, absl::MakeSpan(bytes), std::move(done),
                   {.matching_context = context})
          .status();
    });
    s.CheckBytes(bytes, Pattern(kResumingTag, kShortBytes));
  }
  s.Do([&](Callback&& done) {
    return s.peer().Signal(kResumingCookie, std::move(done));
  });
  ReceiveAfterReconnect(s, [&](Callback&& done) {
    return s.peer().ExpectSignal(kResumingCookie, std::move(done)).status();
  });
  s.Do([&](Callback&& done) {
    return s.peer().PutAndNotify(bytes, key, 0, kResumingCookie,
                                 std::move(done));
  });
  ReceiveAfterReconnect(s, [&](Callback&& done) {
    return s.peer()
        .ExpectNotification(kResumingCookie, std::move(done))
        .status();
  });
  s.CheckBytes(memory, bytes);
}

enum class Failure { kHere, kAtThePeer };

// Each end has an unread message when the connection fails.
template <Failure kFailure>
void LoseConnection(Session& s) {
  std::string& memory = s.Keep(std::string(kShortBytes, 0));
  const Region region =
      s.Register(memory, {.remote_write = true, .remote_atomic = true});
  s.SendKey(region);
  const RemoteKey key = s.ReceiveKey();
  SendShort(s, kUnreadTag, 0);
  s.Until([&] { return s.context().Probe(kUnreadTag).has_value(); },
          "the message that stays unread");
  const EndpointInfo& info = s.peer().info();
  const uint32_t next = info.generation + 1;
  s.MeetOutOfBand();
  if (kFailure == Failure::kHere) {
    const Completion result = s.Try([&](Callback&& done) {
      return s.peer().FetchAdd(key, 0, 0, std::move(done));
    });
    s.Check(!result.status.ok(), "the plan fails the first atomic");
  }
  s.Until(
      [&] {
        return info.generation == next && info.state == EndpointState::kReady;
      },
      "the reconnect");
  Resume(s, key, memory);
}

}  // namespace

void CloseGracefully(Session& session) {
  session.BothWays("a graceful close", SendAndClose, ReceiveUntilClosed);
}

void Reconnect(Session& session) {
  session.BothWays("a reconnect", LoseConnection<Failure::kHere>,
                   LoseConnection<Failure::kAtThePeer>);
}

}  // namespace faultline::releases
