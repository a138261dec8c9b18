// Tag matching, held to a model that is too simple to be wrong.
#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/transport/pair.h"

namespace faultline::transport_tests {
namespace {

using scenarios::Pattern;

struct ModelMessage {
  EndpointId source;
  uint16_t context;
  uint64_t tag;
  std::string payload;
};

struct ModelReceive {
  bool Fits(const ModelMessage& message) const {
    return (source == EndpointId{} || source == message.source) &&
           options.matching_context == message.context &&
           (tag | options.ignore) == (message.tag | options.ignore);
  }

  EndpointId source{};
  uint64_t tag = 0;
  OperationOptions options;
  std::string buffer;
  ReceiveId id{};
  Result result;
  const ModelMessage* expected = nullptr;
  bool cancelled = false;
};

// Does each random step to the transport and to two lists, searched in order.
class MatchingTrial {
 public:
  MatchingTrial(uint64_t seed, const scenarios::Setup& setup) : random_(seed) {
    pair_.Connect(setup);
    senders_ = {pair_.to_server};
    sources_ = {pair_.to_client};
    pair_.Reconnect();
    senders_.insert(senders_.end(), {pair_.to_server, pair_.server->self()});
    sources_.insert(sources_.end(), {pair_.to_client, pair_.server->self()});
  }

  void Step(bool favour_receives) {
    const uint64_t kind = Below(10);
    if (kind == 0) return Cancel();
    if (kind == 1) return Probe();
    (kind < (favour_receives ? 8 : 4)) ? Receive() : Send();
  }

  void Finish() {
    while (!waiting_.empty()) Cancel();
    for (ModelReceive& receive : receives_) {
      const Completion result = pair_.Wait(receive.result);
      if (receive.cancelled) {
        EXPECT_TRUE(absl::IsCancelled(result.status));
        continue;
      }
      const ModelMessage& message = *receive.expected;
      const size_t kept =
          std::min(receive.buffer.size(), message.payload.size());
      EXPECT_EQ(result.status.code(), kept < message.payload.size()
                                          ? absl::StatusCode::kOutOfRange
                                          : absl::StatusCode::kOk);
      EXPECT_EQ(result.source, message.source);
      EXPECT_EQ(result.tag, message.tag);
      EXPECT_EQ(result.length, message.payload.size());
      EXPECT_TRUE(receive.buffer.compare(0, kept, message.payload, 0, kept) ==
                  0);
    }
    for (Endpoint& sender : senders_) sender.Close(absl::ZeroDuration());
    for (Endpoint& source : sources_) source.Close(absl::ZeroDuration());
  }

 private:
  uint64_t Below(uint64_t limit) { return random_() % limit; }
  uint64_t SomeTag() { return Below(6) | Below(2) << 63; }

  ModelReceive SomeWish(Endpoint** source = nullptr) {
    ModelReceive wish = {.tag = SomeTag()};
    wish.options.matching_context = Below(2);
    if (Below(3) == 0) wish.options.ignore = Below(4) == 0 ? ~0ULL : SomeTag();
    if (Below(2) == 0) {
      Endpoint& chosen = sources_[Below(3)];
      wish.source = chosen.id();
      if (source != nullptr) *source = &chosen;
    }
    wish.buffer.resize(Below(5) == 0 ? 20 : 900);
    return wish;
  }

  const ModelMessage* Oldest(const ModelReceive& wish) const {
    for (const ModelMessage* message : unexpected_) {
      if (wish.Fits(*message)) return message;
    }
    return nullptr;
  }

  void Send() {
    const size_t from = Below(3);
    const size_t size = Below(4) == 0 ? 600 + Below(200) : Below(60);
    const ModelMessage& message = messages_.emplace_back(
        ModelMessage{sources_[from].id(), static_cast<uint16_t>(Below(2)),
                     SomeTag(), Pattern(messages_.size(), size)});
    const OperationOptions options = {.matching_context = message.context,
                                      .synchronous = Below(8) == 0};
    ASSERT_TRUE(pair_.Until([&] {
      return senders_[from]
          .Send(
              message.tag, message.payload, [](const Completion&) {}, options)
          .ok();
    }));
    // Order is promised only for each pair, so the model needs one at a time.
    pair_.Until([] { return false; }, absl::Microseconds(30));
    const auto first =
        std::find_if(waiting_.begin(), waiting_.end(),
                     [&](ModelReceive* wish) { return wish->Fits(message); });
    if (first == waiting_.end()) return unexpected_.push_back(&message);
    (*first)->expected = &message;
    waiting_.erase(first);
  }

  void Receive() {
    Endpoint* source = nullptr;
    ModelReceive& wish = receives_.emplace_back(SomeWish(&source));
    const Buffer buffer = absl::MakeSpan(wish.buffer);
    wish.id =
        *(source != nullptr
              ? source->Receive(wish.tag, buffer, wish.result.callback(),
                                wish.options)
              : pair_.server->Receive(wish.tag, buffer, wish.result.callback(),
                                      wish.options));
    wish.expected = Oldest(wish);
    if (wish.expected == nullptr) return waiting_.push_back(&wish);
    std::erase(unexpected_, wish.expected);
    EXPECT_FALSE(pair_.server->Cancel(wish.id));
  }

  void Cancel() {
    if (waiting_.empty()) return;
    ModelReceive* wish = waiting_[Below(waiting_.size())];
    EXPECT_TRUE(pair_.server->Cancel(wish->id));
    wish->cancelled = true;
    std::erase(waiting_, wish);
  }

  void Probe() {
    const ModelReceive wish = SomeWish();
    const ModelMessage* expected = Oldest(wish);
    const bool claim = Below(2) == 0;
    const std::optional<Envelope> found =
        claim ? pair_.server->ClaimMessage(wish.tag, wish.source, wish.options)
              : pair_.server->Probe(wish.tag, wish.source, wish.options);
    ASSERT_EQ(found.has_value(), expected != nullptr);
    if (!found) return;
    EXPECT_EQ(found->source, expected->source);
    EXPECT_EQ(found->tag, expected->tag);
    EXPECT_EQ(found->length, expected->payload.size());
    if (!claim) return;
    std::erase(unexpected_, expected);
    ModelReceive& taker = receives_.emplace_back(wish);
    taker.expected = expected;
    EXPECT_EQ(
        pair_.server->ReceiveClaimed(found->id, absl::MakeSpan(taker.buffer),
                                     taker.result.callback()),
        absl::OkStatus());
  }

  std::mt19937_64 random_;
  std::deque<ModelMessage> messages_;
  std::deque<ModelReceive> receives_;
  std::vector<const ModelMessage*> unexpected_;
  std::vector<ModelReceive*> waiting_;
  Pair pair_;
  std::vector<Endpoint> senders_;
  std::vector<Endpoint> sources_;
};

TEST(Matching, AgreesWithTheModel) {
  for (uint64_t seed = 1; seed <= 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    MatchingTrial trial(seed, seed % 2 == 0 ? scenarios::FiveLanes()
                                            : scenarios::UnlikeTables());
    // Each queue in turn grows long enough for its table to be rebuilt.
    for (int step = 0; step < 400; ++step) trial.Step(step / 100 % 2 == 0);
    trial.Finish();
  }
}

TEST(Matching, TimeoutsComeInOrderOfDeadline) {
  Pair pair;
  pair.Connect();
  std::vector<int> order;
  std::vector<ReceiveId> ids;
  for (int i = 0; i < 41; ++i) {
    const int rank = i * 17 % 41;
    ids.push_back(
        *pair.server->Receive(1, {},
                              [&order, rank](const Completion& result) {
                                if (absl::IsDeadlineExceeded(result.status))
                                  order.push_back(rank);
                              },
                              {.timeout = absl::Milliseconds(1 + rank)}));
  }
  for (int i = 0; i < 41; i += 4) EXPECT_TRUE(pair.server->Cancel(ids[i]));
  EXPECT_TRUE(pair.Until([&order] { return order.size() == 30; }));
  EXPECT_TRUE(std::is_sorted(order.begin(), order.end()));
}

}  // namespace
}  // namespace faultline::transport_tests
