// Scenarios for memory and one-sided operations.
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/scenarios/scenarios.h"

namespace faultline::scenarios {
namespace {

using Options = const OperationOptions&;

constexpr size_t kSlot = 2500;
const RegionOptions kOpen = {
    .remote_read = true, .remote_write = true, .remote_atomic = true};

bool Holds(absl::Span<const char> memory, size_t slot, size_t size) {
  return absl::string_view(memory.data() + slot * kSlot, size) ==
         Pattern(slot, size);
}

// Each writes Pattern(slot, size) to that slot of the peer's region.
Job& Put(Party& party, const RemoteKey& key, size_t slot, ConstBuffer data) {
  return party.Start("put", data, [&](Callback&& done, Options options) {
    return party.peer().Put(data, key, slot * kSlot, std::move(done), options);
  });
}

Job& Put(Party& party, const RemoteKey& key, size_t slot, size_t size) {
  return Put(party, key, slot, Buffer(party.Allocate(Pattern(slot, size))));
}

// The slot is also the cookie.
void PutAndNotify(Party& party, const RemoteKey& key, uint32_t slot,
                  size_t size) {
  const Buffer data = party.Allocate(Pattern(slot, size));
  party.Start(absl::StrCat("send of cookie ", slot), data,
              [&](Callback&& done, Options options) {
                return party.peer().PutAndNotify(data, key, slot * kSlot, slot,
                                                 std::move(done), options);
              });
}

void ExpectPut(Party& party, absl::Span<const char> memory, uint32_t slot,
               size_t size) {
  party
      .Start(absl::StrCat("receive of cookie ", slot), {},
             [&](Callback&& done, Options options) {
               return party.peer()
                   .ExpectNotification(slot, std::move(done), options)
                   .status();
             })
      .check = [=](const Completion&) {
    EXPECT_TRUE(Holds(memory, slot, size)) << "notified of slot " << slot;
  };
}

void Get(Party& party, const RemoteKey& key, size_t slot, size_t size) {
  const absl::Span<char> memory = party.Allocate(size);
  party
      .Start("get", Buffer(memory),
             [&](Callback&& done, Options options) {
               return party.peer().Get(memory, key, slot * kSlot,
                                       std::move(done), options);
             })
      .check = [=](const Completion&) {
    EXPECT_TRUE(absl::string_view(memory.data(), size) == Pattern(slot, size))
        << "got the wrong bytes from slot " << slot;
  };
}

// Slot 0 is filled.
absl::Span<char> OfferSlots(Party& party, size_t slots) {
  std::string contents = Pattern(0, kSlot);
  contents.resize(slots * kSlot);
  const absl::Span<char> memory = party.Allocate(contents);
  party.SendKey(party.Register(memory, kOpen));
  return memory;
}

void TransferEveryWay(Party& party) {
  const RemoteKey key = party.ReceiveKey();
  party.Send(1, 64);
  party.Send(2, kSlot);
  PutAndNotify(party, key, 1, kSlot);
  Get(party, key, 0, kSlot);
  party.AllDone();
  party.Meet();
}

void TakeEveryWay(Party& party) {
  ExpectPut(party, OfferSlots(party, 2), 1, kSlot);
  party.Receive(1, 64);
  party.Receive(2, kSlot);
  party.Meet();
}

void PutAndGet(Party& party) {
  const RemoteKey key = party.ReceiveKey();
  Put(party, key, 1, 8);
  Put(party, key, 2, 300);
  Put(party, key, 3, party.Register(party.Allocate(Pattern(3, kSlot))).All());
  Put(party, key, 4, size_t{0});
  party.Inject([&] {
    return party.peer().Put(Pattern(4, 400), key, 4 * kSlot, nullptr);
  });
  party.Inject([&] {
    return party.peer().Put(Pattern(5, 16), key, 5 * kSlot, nullptr);
  });
  party.Done(party.Start("flush", {}, [&](Callback&& done, Options options) {
    return party.context().Flush(std::move(done), options);
  }));
  party.Meet();
  Get(party, key, 0, 100);
  Get(party, key, 0, 0);
  Get(party, key, 3, kSlot);
  // More than the window of notifications.
  for (uint32_t slot = 6; slot < 11; ++slot) {
    PutAndNotify(party, key, slot, size_t{slot - 6} * 300);
  }
  party.AllDone();
  party.Meet();
}

void BePutTo(Party& party) {
  const absl::Span<char> memory = OfferSlots(party, 11);
  if (!party.Meet()) return;
  for (const auto& [slot, size] : std::vector<std::pair<size_t, size_t>>{
           {1, 8}, {2, 300}, {3, kSlot}, {4, 400}, {5, 16}}) {
    EXPECT_TRUE(Holds(memory, slot, size)) << "after a flush, slot " << slot;
  }
  ExpectPut(party, memory, 6, 0);
  party.Meet();
  for (uint32_t slot = 7; slot < 11; ++slot) {
    ExpectPut(party, memory, slot, size_t{slot - 6} * 300);
  }
}

void Count(Party& party) {
  const RemoteKey key = party.ReceiveKey();
  Endpoint& peer = party.peer();
  const auto fetches = [&party](uint64_t before, Party::Starter start) {
    party.Start("atomic", {}, start).check = [=](const Completion& result) {
      EXPECT_EQ(result.value, before);
    };
  };
  party.Inject([&] { return peer.Add(key, 8, 5, nullptr); });
  fetches(5, [&](Callback&& done, Options options) {
    return peer.FetchAdd(key, 8, 10, std::move(done), options);
  });
  fetches(15, [&](Callback&& done, Options options) {
    return peer.CompareSwap(key, 8, 14, 0, std::move(done), options);
  });
  fetches(15, [&](Callback&& done, Options options) {
    return peer.CompareSwap(key, 8, 15, 99, std::move(done), options);
  });
  party.AllDone();
  party.Meet();
}

void BeCounted(Party& party) {
  const absl::Span<char> memory = party.Allocate(16);
  party.SendKey(party.Register(memory, {.remote_atomic = true}));
  const bool met = party.Meet();
  uint64_t word = 0;
  std::memcpy(&word, memory.data() + 8, sizeof word);
  EXPECT_TRUE(word == 99 || (!met && (word == 0 || word == 5 || word == 15)))
      << word << ": an atomic was lost, or ran twice";
}

void UseRevokedKey(Party& party) {
  const RemoteKey old_key = party.ReceiveKey();
  party.Done(Put(party, old_key, 0, 64));
  party.Meet();
  party.Done(Put(party, party.ReceiveKey(), 1, 64));
  party.Meet();
  // The refusal ends the connection, so the peer must be waiting for nothing.
  party.Done(party.Receive(1, 0));
  Job& refused = Put(party, old_key, 2, 64);
  if (!party.Until([&] { return refused.result.has_value(); })) return;
  // The peer's refusal can be lost on its way.
  const absl::Status& status = refused.result->status;
  if (absl::IsPermissionDenied(status)) {
    EXPECT_EQ(refused.result->outcome, Outcome::kFailed);
  }
  party.Ends(refused,
             status.ok() ? absl::StatusCode::kPermissionDenied : status.code());
}

// Waits until what `end` starts has succeeded, or been refused.
bool EndKeys(Party& party, void (Region::*end)(Region::Done), Region& region) {
  if (!party.ok()) return false;
  const auto results = std::make_shared<std::vector<absl::Status>>();
  (region.*end)([results](const absl::Status& status) {
    EXPECT_TRUE(results->empty() || !results->back().ok()) << "told twice";
    results->push_back(status);
  });
  const absl::Status waited = party.context().RunUntil(
      [&] { return !results->empty() && results->back().ok(); },
      absl::Seconds(3));
  return party.Note(waited);
}

void RevokeKey(Party& party) {
  const absl::Span<char> memory = party.Allocate(3 * kSlot);
  Region& region = party.Register(memory, kOpen);
  party.SendKey(region);
  party.Meet();
  EndKeys(party, &Region::Revoke, region);
  party.SendKey(region);
  if (!party.Meet()) return;
  EXPECT_TRUE(Holds(memory, 0, 64) && Holds(memory, 1, 64));
  party.Inject([&] { return party.peer().Send(1, {}, nullptr); });
  party.Until(
      [&] { return party.peer().info().state >= EndpointState::kClosed; });
  EXPECT_FALSE(Holds(memory, 2, 64)) << "a revoked key reached memory";
  if (EndKeys(party, &Region::Deregister, region)) {
    EXPECT_EQ(party.Reaches(Buffer(memory)), "");
  }
}

void PutThroughCache(Party& party) {
  const RemoteKey key = party.ReceiveKey();
  const absl::Span<char> first = party.Allocate(Pattern(1, kSlot));
  party.Done(Put(party, key, 1, Buffer(first)));
  party.Done(Put(party, key, 1, Buffer(first)));
  Put(party, key, 2, kSlot);
  Put(party, key, 3, kSlot);  // Evicts `first`.
  Put(party, key, 1, Buffer(first));
  // In use, so it must stay registered for a while.
  party.context().InvalidateCache(first.data(), 1);
  party.AllDone();
  party.Meet();
}

void BeCachedTo(Party& party) {
  const absl::Span<char> memory = OfferSlots(party, 4);
  if (!party.Meet()) return;
  for (size_t slot = 1; slot < 4; ++slot) {
    EXPECT_TRUE(Holds(memory, slot, kSlot)) << "slot " << slot;
  }
}

}  // namespace

const Scenario kBasicTransfer = {"BasicTransfer", TransferEveryWay,
                                 TakeEveryWay};
const Scenario kOneSided = {"OneSided", PutAndGet, BePutTo};
const Scenario kAtomics = {"Atomics", Count, BeCounted};
const Scenario kRevocation = {"Revocation", UseRevokedKey, RevokeKey};
const Scenario kRegistrationCache = {"RegistrationCache", PutThroughCache,
                                     BeCachedTo, [](DataPathOptions& options) {
                                       options.registration_cache_bytes =
                                           2 * kSlot;
                                     }};

}  // namespace faultline::scenarios
