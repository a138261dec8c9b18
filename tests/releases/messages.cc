// Tagged and active messages, by every protocol and at its boundaries.
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tests/releases/session.h"

namespace faultline::releases {
namespace {

enum class Form { kPlain, kInjected, kSynchronous, kGather, kLongGather };
enum class First { kReceives, kMessages };
using Sizes = std::vector<size_t>;

// Its bytes all differ, so a field that moves or shrinks shows.
constexpr uint64_t kFirstTag = 0x8877665544332211;
constexpr uint8_t kHandler = 201;
// What follows a receive's buffer, and must not change.
constexpr absl::string_view kFence = "................................";

// Around the inline limits, the MTU and the end of a receive buffer.
Sizes EagerSizes(const Session& s) {
  Sizes sizes = {0, 1, 7, 8, 9, 31, 32, 33, 63, 64, 65, 104, 105, 232, 233};
  sizes.insert(sizes.end(), {488, 489, 984, 985, 1000, 1001});
  for (const size_t less : {17, 16, 9, 8, 4, 1, 0}) {
    sizes.push_back(s.options().inject_limit - less);
  }
  return sizes;
}

Sizes AllSizes(const Session& s) {
  Sizes sizes = EagerSizes(s);
  const size_t limit = s.options().inject_limit;
  sizes.insert(sizes.end(), {limit + 1, limit + 41, kMaxMsgSz, 5, kMaxMsgSz + 1,
                             3 * kMaxMsgSz + 100});
  return sizes;
}

// Several times the deepest window.
Sizes ManySizes(const Session&) {
  Sizes sizes;
  for (size_t size = 0; size < 300; ++size) sizes.push_back(size);
  return sizes;
}

std::vector<ConstBuffer> Cut(absl::string_view bytes, size_t count) {
  std::vector<ConstBuffer> pieces;
  for (; count > 0; --count) {
    const size_t size = bytes.size() / count;
    pieces.emplace_back(bytes.substr(0, size));
    bytes.remove_prefix(size);
  }
  return pieces;
}

void SendOne(Session& s, Form form, uint64_t tag, const std::string& bytes) {
  const OperationOptions options = {.matching_context = kMatchingContext,
                                    .synchronous = form == Form::kSynchronous};
  if (form == Form::kInjected) {
    return s.Retry([&] { return s.peer().Send(tag, bytes, nullptr, options); });
  }
  s.Start([&](Callback&& done) {
    if (form != Form::kGather && form != Form::kLongGather) {
      return s.peer().Send(tag, bytes, std::move(done), options);
    }
    return s.peer().SendGather(tag, Cut(bytes, form == Form::kGather ? 3 : 20),
                               std::move(done), options);
  });
}

// Takes the next message whatever its tag, so the order is checked too.
void ReceiveOne(Session& s, uint64_t tag, size_t size, size_t room,
                std::vector<Region>& regions) {
  std::string& memory = s.Keep(std::string(room, 0) + std::string(kFence));
  Buffer buffer(memory.data(), room);
  if (s.options().context.data.receive_into_device_memory) {
    // The transport cannot tell that this is no GPU's.
    regions.push_back(s.Register(memory, {.kind = MemoryKind::kDevice}));
    buffer = regions.back().Slice(0, room);
  }
  const OperationOptions options = {.matching_context = kMatchingContext,
                                    .ignore = ~uint64_t{0}};
  s.Start(
      [&](Callback&& done) {
        return s.peer().Receive(0, buffer, std::move(done), options).status();
      },
      [&s, &memory, tag, size, room](const Completion& result) {
        if (room == size) s.Check(result.status);
        s.Check(absl::IsOutOfRange(result.status) == (room < size),
                "a short buffer gives kOutOfRange");
        s.Check(result.tag == tag, "messages keep their tags and order");
        s.Check(result.length == size, "a message keeps its length");
        s.CheckBytes(memory, Pattern(tag, room) + std::string(kFence));
      });
}

void SendAll(Session& s, Form form, const Sizes& sizes) {
  s.Meet();
  uint64_t tag = kFirstTag;
  for (const size_t size : sizes) {
    SendOne(s, form, tag, s.Keep(Pattern(tag, size)));
    ++tag;
  }
  s.Finish();
  s.Flush();
}

// Each buffer is its message's size over `divisor`.
void ReceiveAll(Session& s, First first, const Sizes& sizes, size_t divisor) {
  if (first == First::kMessages) {
    s.Meet();
    s.Until(
        [&] {
          return s.context()
              .Probe(kFirstTag + sizes.size() - 1, s.peer().id(),
                     {.matching_context = kMatchingContext})
              .has_value();
        },
        "the last message");
  }
  std::vector<Region> regions;
  uint64_t tag = kFirstTag;
  for (const size_t size : sizes) {
    ReceiveOne(s, tag++, size, size / divisor, regions);
  }
  if (first == First::kReceives) s.Meet();
  s.Finish();
}

// Once into receives that wait, and once with no receive until all have come.
template <Form kForm, Sizes (*kSizes)(const Session&), size_t kDivisor = 1>
void Exchange(Session& session, absl::string_view name) {
  session.BothWays(
      name,
      [](Session& s) {
        SendAll(s, kForm, kSizes(s));
        SendAll(s, kForm, kSizes(s));
      },
      [](Session& s) {
        ReceiveAll(s, First::kReceives, kSizes(s), kDivisor);
        ReceiveAll(s, First::kMessages, kSizes(s), kDivisor);
      });
}

void SendActiveMessages(Session& s) {
  s.Meet();
  for (const size_t size : EagerSizes(s)) {
    const std::string& bytes = s.Keep(Pattern(size, size));
    s.Retry([&] { return s.peer().SendActive(kHandler, bytes, nullptr); });
    s.Start([&](Callback&& done) {
      return s.peer().SendActive(kHandler, bytes, std::move(done));
    });
  }
  s.Flush();
}

void HandleActiveMessages(Session& s) {
  const Sizes sizes = EagerSizes(s);
  size_t handled = 0;
  s.context().SetActiveHandler(
      kHandler, [&](EndpointId source, absl::string_view payload) {
        s.Check(source == s.peer().id(), "a handler learns the source");
        s.Check(handled < 2 * sizes.size(), "no message comes twice");
        const size_t size = sizes[handled++ / 2];
        s.CheckBytes(payload, Pattern(size, size));
      });
  s.Meet();
  s.Until([&] { return handled == 2 * sizes.size(); }, "active messages");
  s.context().SetActiveHandler(kHandler, nullptr);
}

void SendUnmatched(Session& s) {
  const std::string& bytes = s.Keep(Pattern(1, s.options().inject_limit));
  bool done = false;
  s.Start(
      [&](Callback&& callback) {
        return s.peer().Send(1, bytes, std::move(callback),
                             {.synchronous = true});
      },
      [&](const Completion& result) {
        s.Check(result.status);
        done = true;
      });
  s.Meet();
  s.Check(!done, "a synchronous send waits for its receive");
  s.Meet();
  s.Finish();
}

void MatchLate(Session& s) {
  s.Until([&] { return s.context().Probe(1).has_value(); }, "the message");
  s.Meet();
  s.Meet();
  std::string bytes(s.options().inject_limit, 0);
  s.Do([&](Callback&& done) {
    return s.peer().Receive(1, absl::MakeSpan(bytes), std::move(done)).status();
  });
  s.CheckBytes(bytes, Pattern(1, bytes.size()));
}

}  // namespace

void ExchangeMessages(Session& session) {
  Exchange<Form::kPlain, AllSizes>(session, "sends");
  Exchange<Form::kInjected, EagerSizes>(session, "injected sends");
  Exchange<Form::kSynchronous, AllSizes>(session, "synchronous sends");
  Exchange<Form::kGather, AllSizes>(session, "gathers");
  Exchange<Form::kLongGather, AllSizes>(session, "gathers that are packed");
  Exchange<Form::kPlain, AllSizes, 2>(session, "truncated receives");
  Exchange<Form::kInjected, ManySizes>(session, "more than a window");
  session.BothWays("a late match", SendUnmatched, MatchLate);
  session.BothWays("active messages", SendActiveMessages, HandleActiveMessages);
}

}  // namespace faultline::releases
