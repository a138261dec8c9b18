#include "tests/scenarios/party.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "transport/device/leak.h"

namespace faultline::scenarios {
namespace {

// Longer than the transport's own ways of noticing a fault, put together.
constexpr absl::Duration kPatience = absl::Seconds(60);
constexpr absl::Duration kAcceptPatience = absl::Seconds(15);
constexpr absl::Duration kCloseTimeout = absl::Seconds(5);
constexpr uint64_t kKeyTag = 0x4b4559;
constexpr absl::string_view kSent = "send of ";
constexpr absl::string_view kReceived = "receive of ";

}  // namespace

std::string Pattern(uint64_t seed, size_t size) {
  std::string bytes(size, 0);
  char* out = bytes.data();
  for (size_t i = 0; i < size; ++i) {
    out[i] = static_cast<char>(seed * 37 + i + (i >> 8) * 11 + 1);
  }
  return bytes;
}

Party::Party(Backend backend, ContextOptions options, Oracle oracle)
    : backend_(backend),
      options_(std::move(options)),
      oracle_(std::move(oracle)) {}

Party::~Party() {
  // Its task was stopped inside it, or a check has failed already.
  if (context_ != nullptr) internal::LeakOnPurpose(context_.release());
}

bool Party::Note(const absl::Status& status) {
  status_.Update(status);
  return ok();
}

bool Party::Open() {
  status_ = absl::OkStatus();
  unchecked_.clear();
  meetings_ = 0;
  peer_ = {};
  if (closing_ && !Note(Close())) return false;
  if (context_ != nullptr) return true;
  auto opened = Context::Open(backend_, options_);
  if (opened.ok()) context_ = std::move(*opened);
  return Note(opened.status());
}

bool Party::Accept(absl::string_view address) {
  if (!Open()) return false;
  accepted_.reset();
  const auto on_accept = [this](Endpoint endpoint) {
    if (!accepted_) accepted_ = std::move(endpoint);
  };
  if (Note(context_->Listen(address, on_accept).status())) {
    Note(context_->RunUntil([this] { return accepted_.has_value(); },
                            kAcceptPatience));
  }
  context_->StopListening();
  peer_ = accepted_.value_or(Endpoint());
  return ok();
}

bool Party::Connect(absl::string_view address) {
  if (!Open()) return false;
  absl::StatusOr<Endpoint> endpoint = context_->ConnectAndWait(address);
  if (endpoint.ok()) peer_ = *endpoint;
  return Note(endpoint.status());
}

bool Party::PeerHasEnded() const {
  return peer_.info().state >= EndpointState::kClosed;
}

void Party::HangUp() {
  if (context_ == nullptr) return;
  peer_.Close(ok() ? std::nullopt : std::optional(absl::ZeroDuration()));
  EXPECT_EQ(
      context_->RunUntil([this] { return PeerHasEnded(); }, kCloseTimeout),
      absl::OkStatus())
      << "an endpoint did not close in bounded time";
  if (peer_.info().state == EndpointState::kClosed) Note(peer_.info().status);
  regions_.clear();
}

absl::Status Party::Close() {
  if (context_ == nullptr) return absl::OkStatus();
  closing_ = true;
  const absl::Time start = backend_.platform->Now();
  absl::Status status = context_->Close(kCloseTimeout);
  EXPECT_LE(backend_.platform->Now() - start, 2 * kCloseTimeout)
      << "a context did not close in bounded time";
  for (const Job& job : jobs_) {
    if (!job.accepted) continue;
    EXPECT_TRUE(job.result.has_value()) << job.name << " never got a result";
    EXPECT_TRUE(job.released || !status.ok())
        << job.name << " never released its buffer";
  }
  if (!status.ok()) return status;
  context_->counters()->ForEach([](absl::string_view name, int64_t value) {
    if (absl::StartsWith(name, "live_") ||
        absl::StartsWith(name, "poisoned_")) {
      EXPECT_EQ(value, 0) << name << " after a successful close";
    }
  });
  context_ = nullptr;
  closing_ = false;
  return status;
}

absl::Span<char> Party::Allocate(absl::string_view contents) {
  return absl::MakeSpan(memory_.emplace_back(contents.begin(), contents.end()));
}

absl::Span<char> Party::Allocate(size_t size) {
  return absl::MakeSpan(memory_.emplace_back(size));
}

Region& Party::Register(absl::Span<char> memory, const RegionOptions& options) {
  Region& region = regions_.emplace_back();
  if (!ok()) return region;
  auto registered = context_->Register(memory.data(), memory.size(), options);
  if (Note(registered.status())) region = *std::move(registered);
  return region;
}

absl::Status Party::Expect(absl::FunctionRef<bool()> condition,
                           absl::string_view otherwise) {
  absl::Status status = context_->RunUntil(condition, kPatience);
  EXPECT_TRUE(status.ok() ||
              (oracle_.peer_is_undead && oracle_.peer_is_undead()))
      << otherwise;
  return status;
}

void Party::Inject(absl::FunctionRef<absl::Status()> start) {
  if (!ok()) return;
  absl::Status status;
  Note(Expect([&] { return !IsTryAgain(status = start()); },
              "a call said \"try again\" for ever"));
  Note(status);
}

Job& Party::Start(std::string name, ConstBuffer memory, Starter start,
                  OperationOptions options) {
  Job& job = jobs_.emplace_back(Job{std::move(name), memory});
  options.on_release = [this, &job] { OnRelease(job); };
  Callback done = [this, &job](const Completion& c) { OnResult(job, c); };
  Inject([&] {
    absl::Status status = start(std::move(done), options);
    job.accepted = status.ok();
    EXPECT_FALSE(job.result.has_value())
        << job.name << " got its result outside progress";
    // NOLINTNEXTLINE(bugprone-use-after-move)
    EXPECT_TRUE(job.accepted || done) << job.name << " lost its callback";
    return status;
  });
  if (job.accepted) unchecked_.push_back(&job);
  return job;
}

void Party::OnResult(Job& job, const Completion& result) {
  EXPECT_TRUE(job.accepted) << job.name << " was refused, yet got a result";
  EXPECT_FALSE(job.result.has_value()) << job.name << " got two results";
  EXPECT_EQ(result.status.ok(), result.outcome == Outcome::kDone) << job.name;
  job.result = result;
  if (result.released) {
    EXPECT_EQ(Reaches(job.memory), "") << job.name << " said it was released";
  }
  if (result.status.ok() && job.check) job.check(result);
}

void Party::OnRelease(Job& job) {
  EXPECT_TRUE(job.result.has_value()) << job.name << " released too early";
  EXPECT_FALSE(job.released) << job.name << " was released twice";
  job.released = true;
  EXPECT_EQ(Reaches(job.memory), "") << job.name << " was released";
}

Job& Party::Send(uint64_t tag, size_t size, OperationOptions options) {
  const Buffer data = Allocate(Pattern(tag, size));
  return Start(
      absl::StrCat(kSent, tag), data,
      [&](Callback&& done, const OperationOptions& with) {
        return peer_.Send(tag, data, std::move(done), with);
      },
      std::move(options));
}

Job& Party::Receive(uint64_t tag, size_t size, OperationOptions options) {
  const absl::Span<char> memory = Allocate(size);
  Job& job = Start(
      absl::StrCat(kReceived, tag), Buffer(memory),
      [&](Callback&& done, const OperationOptions& with) {
        return peer_.Receive(tag, memory, std::move(done), with).status();
      },
      std::move(options));
  ExpectMessage(job, memory, tag);
  return job;
}

void Party::ExpectMessage(Job& job, absl::Span<const char> memory,
                          uint64_t tag) {
  job.check = [memory, tag, source = peer_.id()](const Completion& result) {
    EXPECT_EQ(result.tag, tag);
    EXPECT_EQ(result.source, source);
    EXPECT_EQ(result.length, memory.size()) << "of the message " << tag;
    EXPECT_TRUE(absl::string_view(memory.data(), memory.size()) ==
                Pattern(tag, memory.size()))
        << "the message " << tag << " has the wrong bytes";
  };
}

void Party::SendKey(const Region& region) {
  if (!ok()) return;
  const absl::StatusOr<RemoteKey> key = region.Key();
  if (!Note(key.status())) return;
  Inject([&] { return peer_.Send(kKeyTag, key->Serialize(), nullptr); });
}

RemoteKey Party::ReceiveKey() {
  const absl::Span<char> memory = Allocate(128);
  Job& job = Start(
      "key", Buffer(memory),
      [&](Callback&& done, const OperationOptions& with) {
        return peer_.Receive(kKeyTag, memory, std::move(done), with).status();
      });
  if (!Done(job)) return {};
  auto key = RemoteKey::Parse({memory.data(), job.result->length});
  EXPECT_EQ(key.status(), absl::OkStatus());
  return key.value_or(RemoteKey());
}

bool Party::Meet() {
  const uint32_t cookie = ++meetings_ * 10;
  Inject([&] { return peer_.Signal(cookie, nullptr); });
  return Done(
      Start("meeting", {}, [&](Callback&& done, const OperationOptions& with) {
        return peer_.ExpectSignal(cookie, std::move(done), with).status();
      }));
}

bool Party::Until(absl::FunctionRef<bool()> condition) {
  if (!ok()) return false;
  absl::Status status = Expect([&] { return condition() || PeerHasEnded(); },
                               "nothing came, and the endpoint did not fail");
  // Results can follow the end of an endpoint by release_grace.
  if (status.ok() && !context_->RunUntil(condition, absl::Seconds(1)).ok()) {
    status = absl::AbortedError(
        absl::StrCat("the endpoint ended: ", peer_.info().status.ToString()));
  }
  return Note(status);
}

bool Party::Ends(Job& job, absl::StatusCode expected) {
  std::erase(unchecked_, &job);
  if (!Until([&job] { return job.result.has_value(); })) return false;
  const absl::Status& status = job.result->status;
  if (status.code() == expected) return true;
  EXPECT_FALSE(status.ok()) << job.name << " must not succeed";
  return Note(
      absl::UnknownError(absl::StrCat(job.name, ": ", status.ToString())));
}

bool Party::AllDone() {
  while (ok() && !unchecked_.empty()) Done(*unchecked_.front());
  return ok();
}

void ExpectConsistentOutcomes(const Party& one, const Party& other) {
  const auto ended = [](const Job& job, Outcome outcome) {
    return job.result.has_value() && job.result->outcome == outcome;
  };
  for (const auto& [sender, receiver] :
       {std::pair(&one, &other), std::pair(&other, &one)}) {
    for (const Job& send : sender->jobs()) {
      if (!absl::StartsWith(send.name, kSent) ||
          !ended(send, Outcome::kFailed)) {
        continue;
      }
      const std::string name =
          absl::StrCat(kReceived, send.name.substr(kSent.size()));
      for (const Job& receive : receiver->jobs()) {
        EXPECT_FALSE(receive.name == name && ended(receive, Outcome::kDone))
            << "the " << send.name << " failed, yet it was received";
      }
    }
  }
}

}  // namespace faultline::scenarios
