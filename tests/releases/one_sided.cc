// Puts, gets, atomics, notifications and signals, and the keys that they need.
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tests/releases/session.h"

namespace faultline::releases {
namespace {

constexpr size_t kRegionBytes = 3 * kMaxMsgSz;
constexpr size_t kTransferSizes[] = {0,    1,         64,
                                     1025, kMaxMsgSz, 2 * kMaxMsgSz + 9};
constexpr size_t kOffset = 11;
constexpr uint32_t kFirstCookie = 0xc1c2c3c4;
// More than a window of either.
constexpr uint32_t kCookies = 150;
constexpr uint64_t kWord = 0x0102030405060708;

RegionOptions EveryAccess() {
  return {.remote_read = true, .remote_write = true, .remote_atomic = true};
}

void Revoke(Session& s, Region& region) {
  bool revoked = false;
  region.Revoke([&](const absl::Status& status) {
    s.Check(status);
    revoked = true;
  });
  s.Until([&] { return revoked; }, "the revoke");
}

// What the region holds once the put of `size` bytes has landed.
std::string AfterPut(size_t size) {
  return Pattern(0, kRegionBytes).replace(kOffset, size, Pattern(size, size));
}

void PutAndGet(Session& s) {
  for (const size_t size : kTransferSizes) {
    const RemoteKey key = s.ReceiveKey();
    s.Check(key.size() == kRegionBytes, "a key has its region's size");
    std::string bytes(size, 0);
    s.Do([&](Callback&& done) {
      return s.peer().Get(absl::MakeSpan(bytes), key, kOffset, std::move(done));
    });
    s.CheckBytes(bytes, Pattern(0, kOffset + size).substr(kOffset));
    bytes = Pattern(size, size);
    if (size <= s.peer().inject_limit()) {
      s.Retry([&] { return s.peer().Put(bytes, key, kOffset, nullptr); });
      s.Flush();
    } else {
      s.Do([&](Callback&& done) {
        return s.peer().Put(bytes, key, kOffset, std::move(done));
      });
    }
    s.Meet();
  }
}

// Every key but the first is made after a Revoke.
void OwnTransfers(Session& s) {
  std::string& memory = s.Keep(std::string(kRegionBytes, 0));
  Region region = s.Register(memory, EveryAccess());
  for (const size_t size : kTransferSizes) {
    Pattern(0, kRegionBytes).copy(memory.data(), kRegionBytes);
    s.SendKey(region);
    s.Meet();
    s.CheckBytes(memory, AfterPut(size));
    Revoke(s, region);
  }
}

void RunAtomics(Session& s) {
  const RemoteKey key = s.ReceiveKey();
  const auto swap = [&](uint64_t expected, uint64_t desired) {
    return s.Do([&](Callback&& done) {
      return s.peer().CompareSwap(key, 8, expected, desired, std::move(done));
    });
  };
  s.Check(swap(0, kWord).value == 0, "a swap returns the old word");
  s.Check(swap(1, 2).value == kWord, "a swap that misses returns the word");
  s.Retry([&] { return s.peer().Add(key, 8, 0x10, nullptr); });
  const Completion fetched = s.Do([&](Callback&& done) {
    return s.peer().FetchAdd(key, 8, 0x2000, std::move(done));
  });
  s.Check(fetched.value == kWord + 0x10, "a fetch sees the add before it");
  s.Flush();
  s.Meet();
}

void OwnAtomics(Session& s) {
  std::string& memory = s.Keep(std::string(24, 0));
  const Region region = s.Register(memory, {.remote_atomic = true});
  s.SendKey(region);
  s.Meet();
  const uint64_t words[] = {0, kWord + 0x2010, 0};
  s.CheckBytes(memory, {reinterpret_cast<const char*>(words), sizeof words});
}

// Notification `i` has a slot of its own. The last is split at max_msg_sz.
size_t NotifiedSize(uint32_t i) { return i + 1 < kCookies ? i : kMaxMsgSz + 1; }
size_t NotifiedOffset(uint32_t i) { return size_t{i} * kCookies; }

void Notify(Session& s) {
  const RemoteKey key = s.ReceiveKey();
  for (uint32_t i = 0; i < kCookies; ++i) {
    const std::string& bytes = s.Keep(Pattern(i, NotifiedSize(i)));
    s.Start([&](Callback&& done) {
      return s.peer().PutAndNotify(bytes, key, NotifiedOffset(i),
                                   kFirstCookie + i, std::move(done));
    });
    s.Retry([&] { return s.peer().Signal(kFirstCookie - i, nullptr); });
  }
  s.Flush();
}

void ExpectNotifications(Session& s) {
  std::string& memory = s.Keep(std::string(kRegionBytes, 0));
  const Region region = s.Register(memory, {.remote_write = true});
  s.SendKey(region);
  for (uint32_t i = 0; i < kCookies; ++i) {
    s.Do([&](Callback&& done) {
      return s.peer()
          .ExpectNotification(kFirstCookie + i, std::move(done))
          .status();
    });
    s.CheckBytes({memory.data() + NotifiedOffset(i), NotifiedSize(i)},
                 Pattern(i, NotifiedSize(i)));
    s.Do([&](Callback&& done) {
      return s.peer().ExpectSignal(kFirstCookie - i, std::move(done)).status();
    });
  }
}

void PutWithRevokedKey(Session& s) {
  s.Connect();
  const RemoteKey key = s.ReceiveKey();
  s.MeetOutOfBand();
  const std::string& bytes = s.Keep(Pattern(2, 64));
  const Completion result = s.Try([&](Callback&& done) {
    return s.peer().Put(bytes, key, 0, std::move(done));
  });
  s.Check(!result.status.ok(), "a put with a revoked key fails");
  s.MeetOutOfBand();
  s.peer().Close(absl::ZeroDuration());
}

void OwnRevokedKey(Session& s) {
  s.Connect();
  std::string& memory = s.Keep(Pattern(1, 64));
  Region region = s.Register(memory, EveryAccess());
  s.SendKey(region);
  Revoke(s, region);
  s.MeetOutOfBand();
  s.MeetOutOfBand();
  s.CheckBytes(memory, Pattern(1, 64));
  s.peer().Close(absl::ZeroDuration());
}

}  // namespace

void AccessMemory(Session& session) {
  session.BothWays("puts and gets", PutAndGet, OwnTransfers);
  session.BothWays("atomics", RunAtomics, OwnAtomics);
  session.BothWays("notifications and signals", Notify, ExpectNotifications);
}

void UseRevokedKeys(Session& session) {
  session.BothWays("a revoked key", PutWithRevokedKey, OwnRevokedKey);
}

}  // namespace faultline::releases
