#include "tests/releases/session.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace faultline::releases {
namespace {

// Only a failure waits this long.
constexpr absl::Duration kPatience = absl::Seconds(20);
constexpr uint64_t kKeyTag = 0x6b6579;
constexpr char kGreeting[] = "from another release";

}  // namespace

std::string Pattern(uint64_t seed, size_t size) {
  std::string bytes(size, 0);
  uint64_t state = seed;
  for (char *at = bytes.data(), *end = at + size; at != end; ++at) {
    state = state * 6364136223846793005 + 1442695040888963407;
    *at = static_cast<char>(state >> 56);
  }
  return bytes;
}

Session::Session(SessionOptions options) : options_(std::move(options)) {
  ContextOptions logged = options_.context;
  logged.hooks.log = [this](LogLevel, absl::string_view line) {
    absl::StrAppend(&log_, "  log: ", line, "\n");
  };
  context_ = Value(Context::Open(Value(HardwareBackend()), logged));
  if (options_.role == Role::kDialer) {
    address_ = AwaitNote("address");
    return;
  }
  address_ = Value(context_->Listen("127.0.0.1:0", [this](Endpoint endpoint) {
    accepted_.push_back(std::move(endpoint));
  }));
  WriteNote("address", address_);
}

absl::StatusOr<Endpoint> Session::Dial() {
  return context_->ConnectAndWait(
      address_, {.timeout = kPatience, .greeting = kGreeting});
}

void Session::Connect() {
  if (options_.role == Role::kDialer) {
    peer_ = Value(Dial());
  } else {
    Until([this] { return !accepted_.empty(); }, "a connection");
    peer_ = accepted_.front();
    accepted_.pop_front();
    CheckBytes(peer_.info().greeting, kGreeting);
  }
  Check(peer_.inject_limit() == options_.inject_limit,
        absl::StrCat("inject_limit() is ", options_.inject_limit, ", not ",
                     peer_.inject_limit()));
}

void Session::BothWays(absl::string_view name, Part initiator, Part target) {
  for (const Role first : {Role::kDialer, Role::kListener}) {
    const bool initiates = options_.role == first;
    Name(absl::StrCat(name, initiates ? ", as initiator" : ", as target"));
    (initiates ? initiator : target)(*this);
    Finish();
    MeetOutOfBand();
  }
}

void Session::Retry(absl::FunctionRef<absl::Status()> call) {
  absl::Status status = call();
  if (IsTryAgain(status)) {
    // RunUntil may ask again after a yes, and the call must not be repeated.
    Until([&] { return !IsTryAgain(status) || !IsTryAgain(status = call()); },
          "room");
  }
  Check(status);
}

void Session::Start(Operation operation,
                    std::function<void(const Completion&)> check) {
  Callback done = [this, check = std::move(check)](const Completion& result) {
    if (check) {
      check(result);
    } else {
      Check(result.status);
    }
    --outstanding_;
  };
  ++outstanding_;
  // A call that is refused does not move from its callback.
  Retry([&] { return operation(std::move(done)); });
}

void Session::Finish() {
  Until([this] { return outstanding_ == 0; }, "results");
}

Completion Session::Try(Operation operation) {
  std::optional<Completion> result;
  Start(operation, [&](const Completion& completion) { result = completion; });
  Until([&] { return result.has_value(); }, "a result");
  return result.value_or(Completion());
}

Completion Session::Do(Operation operation) {
  Completion result = Try(operation);
  Check(result.status);
  return result;
}

void Session::Flush() {
  Do([this](Callback&& done) { return peer_.Flush(std::move(done)); });
}

void Session::Until(absl::FunctionRef<bool()> condition,
                    absl::string_view what) {
  const absl::Time deadline = absl::Now() + kPatience;
  // In slices, since a file that appears wakes nobody.
  while (!context_->RunUntil(condition, absl::Milliseconds(1)).ok()) {
    if (absl::Now() > deadline) Fail(absl::StrCat("waited in vain for ", what));
  }
}

void Session::Meet() {
  const uint32_t cookie = ++meetings_;
  Do([&](Callback&& done) { return peer_.Signal(cookie, std::move(done)); });
  Do([&](Callback&& done) {
    return peer_.ExpectSignal(cookie, std::move(done)).status();
  });
}

void Session::MeetOutOfBand() {
  const bool dials = options_.role == Role::kDialer;
  ++meetings_;
  WriteNote(absl::StrCat(dials ? "dialer-" : "listener-", meetings_), "here");
  AwaitNote(absl::StrCat(dials ? "listener-" : "dialer-", meetings_));
}

void Session::SendKey(const Region& region) {
  const std::string key = Value(region.Key()).Serialize();
  Do([&](Callback&& done) {
    return peer_.Send(kKeyTag, key, std::move(done));
  });
}

RemoteKey Session::ReceiveKey() {
  std::string bytes(4096, 0);
  const Completion result = Do([&](Callback&& done) {
    return peer_.Receive(kKeyTag, absl::MakeSpan(bytes), std::move(done))
        .status();
  });
  bytes.resize(result.length);
  return Value(RemoteKey::Parse(bytes));
}

std::string& Session::Keep(std::string bytes) {
  return memory_.emplace_back(std::move(bytes));
}

Region Session::Register(std::string& memory, const RegionOptions& options) {
  return Value(context_->Register(memory.data(), memory.size(), options));
}

void Session::Check(bool holds, absl::string_view what) const {
  if (!holds) Fail(absl::StrCat("expected that ", what));
}

void Session::Check(const absl::Status& status) const {
  if (!status.ok()) Fail(status.ToString());
}

void Session::CheckBytes(absl::string_view got,
                         absl::string_view expected) const {
  if (got == expected) return;
  const auto first =
      std::mismatch(got.begin(), got.end(), expected.begin(), expected.end());
  Fail(absl::StrCat(got.size(), " bytes differ from the ", expected.size(),
                    " expected, first at ", first.first - got.begin()));
}

void Session::Fail(absl::string_view why) const {
  const std::string report =
      absl::StrCat(options_.role == Role::kDialer ? "dialer" : "listener", ": ",
                   step_, ": ", why, "\n", log_);
  std::fputs(report.c_str(), stderr);
  WriteNote("failed", "yes");
  std::_Exit(1);
}

void Session::WriteNote(absl::string_view name, absl::string_view text) const {
  std::ofstream(absl::StrCat(options_.folder, "/", name))
      << std::string(text) << "\n";
}

std::string Session::AwaitNote(absl::string_view name) {
  const std::string path = absl::StrCat(options_.folder, "/", name);
  std::string text;
  Until(
      [&] {
        std::ifstream note(path);
        // It is whole once it has its newline.
        if (std::getline(note, text).good()) return true;
        Check(!std::ifstream(options_.folder + "/failed"), "the peer goes on");
        return false;
      },
      absl::StrCat("the note ", name));
  return text;
}

}  // namespace faultline::releases
