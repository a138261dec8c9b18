// Scenarios for tagged and active messages.
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/scenarios/scenarios.h"

namespace faultline::scenarios {
namespace {

using Code = absl::StatusCode;
using With = const OperationOptions&;

constexpr size_t kLarge = 3000;

// Sends Pattern(tag, size) in `count` pieces, and an empty one.
void SendInPieces(Party& party, uint64_t tag, size_t size, size_t count) {
  const absl::Span<char> whole = party.Allocate(Pattern(tag, size));
  std::vector<ConstBuffer> pieces(1);
  for (size_t i = 0; i < count; ++i) {
    const size_t from = size * i / count;
    pieces.emplace_back(whole.data() + from, size * (i + 1) / count - from);
  }
  party.Start(absl::StrCat("send of ", tag), Buffer(whole),
              [&](Callback&& done, With with) {
                return party.peer().SendGather(tag, pieces, std::move(done),
                                               with);
              });
}

void ExpectTruncation(Party& party, uint64_t tag, size_t room, size_t length) {
  Job& job = party.Receive(tag, room);
  if (!party.Ends(job, Code::kOutOfRange)) return;
  EXPECT_EQ(job.result->length, length);
  EXPECT_EQ(std::string(static_cast<const char*>(job.memory.data()), room),
            Pattern(tag, room));
}

void SendEagerly(Party& party) {
  party.Send(1, 0);
  party.Send(2, 8, {.more = true});
  party.Send(3, 200, {.more = true});
  party.Send(4, kEagerLimit);
  for (uint64_t tag = 5; tag <= 7; ++tag) {
    // The payload is gone as soon as the call returns.
    party.Inject([&] {
      return party.peer().Send(tag, Pattern(tag, 30 * tag), nullptr);
    });
  }
  SendInPieces(party, 8, 300, 3);
  party.Send(9, 100);
  party.Start("flush", {}, [&](Callback&& done, With with) {
    return party.peer().Flush(std::move(done), with);
  });
  party.Receive(10, 16);
}

void ReceiveEagerly(Party& party) {
  party.Receive(1, 0);
  party.Receive(2, 8);
  party.Receive(8, 300);
  party.AllDone();
  // These have arrived by now.
  party.Receive(4, kEagerLimit);
  party.Receive(3, 200);
  for (uint64_t tag = 5; tag <= 7; ++tag) party.Receive(tag, 30 * tag);
  ExpectTruncation(party, 9, 40, 100);
  party.Send(10, 16);
}

void SendLarge(Party& party) {
  party.Send(1, kEagerLimit + 1);
  Job& waiting = party.Send(2, kLarge);
  Job& synchronous = party.Send(3, 8, {.synchronous = true});
  if (party.Done(party.Receive(20, 1))) {
    EXPECT_FALSE(waiting.result && waiting.result->status.ok());
    EXPECT_FALSE(synchronous.result && synchronous.result->status.ok());
  }
  party.Meet();
  SendInPieces(party, 4, kLarge, 3);
  SendInPieces(party, 5, kLarge, 20);
  party.Send(6, kLarge);
  party.Send(7, kLarge);
}

void ReceiveLarge(Party& party) {
  party.Done(party.Receive(1, kEagerLimit + 1));
  party.Send(20, 1);
  party.Meet();
  party.Receive(3, 8);
  party.Receive(2, kLarge);
  party.Receive(4, kLarge);
  party.Receive(5, kLarge);
  ExpectTruncation(party, 6, 1000, kLarge);
  ExpectTruncation(party, 7, 0, kLarge);
}

void SendToBeMatched(Party& party) {
  party.Send(0x11, 10, {.matching_context = 1});
  party.Send(0x11, 20);
  party.Send(0x12, kLarge);
  party.Send(0x13, 30);
  party.Send(0x21, 40);
}

// Takes whatever `tag` and `options` fit from anybody, which must be `actual`.
Job& ReceiveAny(Party& party, uint64_t tag, With options, uint64_t actual,
                size_t size, ReceiveId* id = nullptr) {
  const absl::Span<char> memory = party.Allocate(size);
  Job& job = party.Start(
      "receive from anybody", Buffer(memory),
      [&](Callback&& done, With with) {
        auto posted =
            party.context().Receive(tag, memory, std::move(done), with);
        if (posted.ok() && id != nullptr) *id = *posted;
        return posted.status();
      },
      options);
  party.ExpectMessage(job, memory, actual);
  return job;
}

void Match(Party& party) {
  Context& context = party.context();
  ReceiveId id{};
  Job& cancelled = ReceiveAny(party, 0x99, {}, 0, 8, &id);
  EXPECT_TRUE(context.Cancel(id));
  EXPECT_FALSE(context.Cancel(id));
  party.Ends(cancelled, Code::kCancelled);
  party.Ends(party.Receive(0x98, 8, {.timeout = absl::Milliseconds(1)}),
             Code::kDeadlineExceeded);

  if (!party.Until([&] { return context.Probe(0x21).has_value(); })) return;
  const OperationOptions teens = {.ignore = 0xf};
  party.Done(ReceiveAny(party, 0x10, teens, 0x11, 20));
  const std::optional<Envelope> large = context.ClaimMessage(0x12);
  // An offer goes with its connection.
  if (!large) return void(party.Until([] { return false; }));
  EXPECT_EQ(large->length, kLarge);
  EXPECT_EQ(context.Probe(0x10, party.peer().id(), teens)->tag, 0x13);

  const absl::Span<char> memory = party.Allocate(kLarge);
  party.ExpectMessage(party.Start("claimed", Buffer(memory),
                                  [&](Callback&& done, With with) {
                                    return context.ReceiveClaimed(
                                        large->id, memory, std::move(done),
                                        with);
                                  }),
                      memory, 0x12);
  ReceiveAny(party, 0, {.ignore = ~uint64_t{0}}, 0x13, 30);
  ReceiveAny(party, 0x21, {}, 0x21, 40);
  party.Receive(0x11, 10, {.matching_context = 1});
}

// Each party sends these to the other's handler, and one to its own.
void ExchangeActiveMessages(Party& party) {
  Context& context = party.context();
  const auto seen = std::make_shared<std::vector<std::string>>();
  context.SetActiveHandler(7, [seen](EndpointId, absl::string_view payload) {
    EXPECT_EQ(payload, Pattern(seen->size(), seen->size() * 80));
    seen->emplace_back(payload);
  });
  party.Inject([&] { return context.self().SendActive(7, {}, nullptr); });
  party.Until([&] { return seen->size() == 1; });
  party.Meet();
  for (size_t i = 1; i <= 5; ++i) {
    const Buffer data = party.Allocate(Pattern(i, i * 80));
    party.Start("active", data, [&](Callback&& done, With with) {
      return party.peer().SendActive(7, data, std::move(done), with);
    });
  }
  party.Until([&] { return seen->size() == 6; });

  const Buffer note = party.Allocate(Pattern(9, kLarge));
  party.Start("to self", note,
              [&](Callback&& done, With with) {
                return context.self().Send(9, note, std::move(done), with);
              },
              {.synchronous = true});
  if (!party.ok()) return;
  std::string back(kLarge, 0);
  EXPECT_EQ(context.self().ReceiveAndWait(9, absl::MakeSpan(back)).status,
            absl::OkStatus());
  EXPECT_EQ(back, Pattern(9, kLarge));
}

constexpr uint64_t kFloodSize = 14;

void Flood(Party& party) {
  uint64_t tag = 0;
  // Until the peer has stopped giving credits; a signal must still get through.
  while (party.ok() && tag < kFloodSize) {
    absl::Status status;
    party.context()
        .RunUntil(
            [&] {
              status = party.peer().Send(tag, Pattern(tag, 100), nullptr);
              return !IsTryAgain(status);
            },
            absl::Milliseconds(200))
        .IgnoreError();
    if (IsTryAgain(status) || !party.Note(status)) break;
    ++tag;
  }
  EXPECT_LE(tag, 6) << "two fit the quota, and four the window";
  party.Meet();
  while (tag < kFloodSize) party.Send(tag++, 100);
}

void Drain(Party& party) {
  party.Meet();
  for (uint64_t tag = 0; tag < kFloodSize; ++tag) {
    party.Done(party.Receive(tag, 100));
  }
}

void SendUnwanted(Party& party) {
  party.Meet();
  Job& job = party.Send(1, kLarge, {.timeout = absl::Milliseconds(300)});
  if (!party.Ends(job, Code::kDeadlineExceeded)) return;
  EXPECT_EQ(job.result->outcome, Outcome::kFailed);
  party.Until(
      [&] { return party.peer().info().state == EndpointState::kFailed; });
}

void OutliveThePeer(Party& party) {
  party.Meet();
  if (!party.ok()) return;
  Job& job = party.Receive(2, 8);
  if (!party.Until([&] { return job.result.has_value(); })) return;
  party.Ends(job, job.result->status.code());
  EXPECT_EQ(job.result->outcome, Outcome::kFailed);
  EXPECT_FALSE(party.context().Probe(1)) << "an offer outlived its connection";
}

}  // namespace

const Scenario kEagerMessages = {"EagerMessages", SendEagerly, ReceiveEagerly};
const Scenario kLargeMessages = {"LargeMessages", SendLarge, ReceiveLarge};
const Scenario kMatching = {"Matching", SendToBeMatched, Match};
const Scenario kActiveMessages = {
    "ActiveMessages", ExchangeActiveMessages, ExchangeActiveMessages,
    [](DataPathOptions& options) { options.one_sided = false; }};
const Scenario kFlowControl = {
    "FlowControl", Flood, Drain,
    [](DataPathOptions& options) { options.max_unexpected_bytes = 500; }};
const Scenario kTimeout = {"Timeout", SendUnwanted, OutliveThePeer};

}  // namespace faultline::scenarios
