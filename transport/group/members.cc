#include "transport/group/members.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace faultline::internal {
namespace {

constexpr uint64_t kDataTag = 1;
constexpr uint64_t kNoticeTag = 2;
constexpr size_t kMaxNoticeBytes = 1024;
// For a notice to get out, and for one that is on its way to get in.
constexpr absl::Duration kNoticePatience = absl::Seconds(1);
constexpr absl::Duration kNoticeGrace = absl::Milliseconds(1);

OperationOptions Private() {
  return {.matching_context = kReservedMatchingContext};
}

}  // namespace

Members::Members(Context& context, GroupOptions options)
    : context_(context),
      options_(std::move(options)),
      endpoints_(options_.size) {
  endpoints_[options_.rank] = context_.self();
  watch_ = context_.Watch(
      [this](const Endpoint& endpoint, const EndpointInfo& info) {
        const auto member = ranks_.find(endpoint.id());
        if (member != ranks_.end() && info.state == EndpointState::kFailed)
          Suspect(member->second, info.status);
      });
}

Members::~Members() { context_.Unwatch(watch_); }

Endpoint Members::endpoint(int rank) const {
  return rank >= 0 && rank < options_.size ? endpoints_[rank] : Endpoint();
}

void Members::Add(int rank, const Endpoint& endpoint) {
  ranks_.erase(endpoints_[rank].id());
  endpoints_[rank] = endpoint;
  ranks_[endpoint.id()] = rank;
}

void Members::Suspect(int rank, const absl::Status& cause) {
  const bool local = endpoint(rank).info().fault_side == FaultSide::kLocal;
  suspicion_.Update(absl::UnavailableError(
      local ? absl::StrCat("rank ", options_.rank,
                           " is lost: it cannot reach rank ", rank, ": ",
                           cause.message())
            : absl::StrCat("rank ", rank, " is lost: ", cause.message())));
}

absl::Status Members::TryUntil(absl::FunctionRef<bool()> done,
                               absl::Duration timeout) {
  if (!failure_.ok()) return failure_;
  const absl::Status waited =
      context_.RunUntil([&] { return troubled() || done(); }, timeout);
  return troubled() ? Fail(suspicion_) : waited;
}

absl::Status Members::RunUntil(absl::FunctionRef<bool()> done,
                               absl::string_view what) {
  const absl::Status waited = TryUntil(done, options_.timeout);
  if (waited.ok() || !failure_.ok()) return waited;
  return Fail(
      absl::Status(waited.code(),
                   absl::StrCat("rank ", options_.rank, " gave up waiting for ",
                                what, ": ", waited.message())));
}

absl::Status Members::Lose(int rank, const absl::Status& cause) {
  Suspect(rank, cause);
  return Fail(suspicion_);
}

absl::Status Members::Fail(absl::Status cause) {
  if (!failure_.ok()) return failure_;
  failure_ = std::move(cause);
  if (context_.RunUntil([&] { return ProbeNotice().has_value(); }, kNoticeGrace)
          .ok())
    TakeNotice();
  SendNotices();
  return failure_;
}

std::optional<Envelope> Members::ProbeNotice() {
  return context_.Probe(kNoticeTag, {}, Private());
}

// The user cannot tell the registration cache when these bytes are freed.
OperationOptions Members::PrivateFor(
    std::shared_ptr<const std::string> bytes) const {
  OperationOptions options = Private();
  options.on_release = [&context = context_, bytes = std::move(bytes)] {
    context.InvalidateCache(bytes->data(), bytes->size());
  };
  return options;
}

void Members::TakeNotice() {
  const auto text = std::make_shared<std::string>(kMaxNoticeBytes, '\0');
  OperationOptions options = PrivateFor(text);
  options.timeout = kNoticePatience;
  const Completion notice =
      context_.ReceiveAndWait(kNoticeTag, absl::MakeSpan(*text), options);
  if (!notice.status.ok()) {
    failure_.Update(absl::UnavailableError(
        absl::StrCat("a rank has failed, and its reason is lost: ",
                     notice.status.message())));
    return;
  }
  std::string cause = text->substr(0, notice.length);
  std::ranges::replace_if(cause, std::not_fn(absl::ascii_isprint), '?');
  failure_ = absl::UnavailableError(cause);
}

void Members::SendNotices() {
  const auto text = std::make_shared<const std::string>(
      failure_.message().substr(0, kMaxNoticeBytes));
  const auto in_flight = std::make_shared<int>(0);
  std::vector<Endpoint> untold = endpoints_;
  untold.erase(untold.begin() + options_.rank);
  const auto tell = [&](Endpoint& peer) {
    if (peer.info().state != EndpointState::kReady) return true;
    // An eager notice needs nothing more from this rank, which may now leave.
    const absl::Status sent = peer.Send(
        kNoticeTag, absl::string_view(*text).substr(0, peer.inject_limit()),
        [in_flight](const Completion&) { --*in_flight; }, PrivateFor(text));
    if (sent.ok()) ++*in_flight;
    return !IsTryAgain(sent);
  };
  context_
      .RunUntil(
          [&] {
            std::erase_if(untold, tell);
            return untold.empty() && *in_flight == 0;
          },
          kNoticePatience)
      .IgnoreError();
}

absl::Status Members::Start(int rank,
                            absl::FunctionRef<absl::Status(Callback&&)> start) {
  Callback done = [weak = weak_from_this(), rank](const Completion& result) {
    const std::shared_ptr<Members> self = weak.lock();
    if (self == nullptr) return;
    --self->outstanding_;
    if (!result.status.ok()) self->Suspect(rank, result.status);
  };
  std::optional<absl::Status> verdict;
  const auto try_start = [&] {
    // A refused call leaves the callback as it was.
    if (!verdict || IsTryAgain(*verdict)) verdict = start(std::move(done));
    return !IsTryAgain(*verdict);
  };
  ++outstanding_;
  if (absl::Status waited =
          RunUntil(try_start, absl::StrCat("room to reach rank ", rank));
      !waited.ok())
    return waited;
  return verdict->ok() ? absl::OkStatus() : Lose(rank, *verdict);
}

absl::Status Members::Finish(absl::string_view what) {
  return RunUntil([&] { return outstanding_ == 0; }, what);
}

absl::Status Members::StartSend(int rank,
                                std::shared_ptr<const std::string> bytes) {
  const ConstBuffer data = *bytes;
  return Start(rank, [&](Callback&& done) {
    return endpoint(rank).Send(kDataTag, data, std::move(done),
                               PrivateFor(bytes));
  });
}

absl::StatusOr<std::string> Members::Receive(int rank, absl::Duration timeout) {
  const Endpoint peer = endpoint(rank);
  std::optional<Envelope> message;
  const absl::Status waited = TryUntil(
      [&] {
        if (!message)
          message = context_.ClaimMessage(kDataTag, peer.id(), Private());
        return message || peer.info().state == EndpointState::kClosed;
      },
      timeout);
  if (!waited.ok()) return Lose(rank, waited);
  if (!message) return Lose(rank, absl::UnavailableError("it has left"));
  if (message->length > kMaxGroupMessageBytes) {
    return Lose(rank, absl::DataLossError(
                          absl::StrCat("it sent ", message->length,
                                       " bytes, above the limit of 64 MiB")));
  }
  const auto bytes = std::make_shared<std::string>(message->length, '\0');
  absl::Status status = Start(rank, [&](Callback&& done) {
    return context_.ReceiveClaimed(message->id, absl::MakeSpan(*bytes),
                                   std::move(done), PrivateFor(bytes));
  });
  if (status.ok()) status = Finish(absl::StrCat("a message from rank ", rank));
  if (!status.ok()) return status;
  return *bytes;
}

// Each item is its length in decimal, a colon and its bytes.
absl::Status Members::SendList(const std::vector<std::string>& items,
                               absl::string_view what) {
  const auto list = std::make_shared<std::string>();
  for (const std::string& item : items)
    absl::StrAppend(list.get(), item.size(), ":", item);
  absl::Status status;
  for (int rank = 1; status.ok() && rank < options_.size; ++rank)
    status = StartSend(rank, list);
  return status.ok() ? Finish(what) : status;
}

absl::StatusOr<std::vector<std::string>> Members::ReceiveList() {
  // Twice as long as rank 0 waits, so that its list of absent ranks gets here.
  const absl::StatusOr<std::string> list = Receive(0, 2 * options_.timeout);
  if (!list.ok()) return list.status();
  const size_t count = options_.size;
  absl::string_view bytes = *list;
  std::vector<std::string> items;
  while (items.size() < count) {
    const size_t colon = bytes.find(':');
    size_t length = 0;
    if (colon == absl::string_view::npos ||
        !absl::SimpleAtoi(bytes.substr(0, colon), &length) ||
        length >= bytes.size() - colon)
      break;
    items.emplace_back(bytes.substr(colon + 1, length));
    bytes.remove_prefix(colon + 1 + length);
  }
  if (items.size() == count && bytes.empty()) return items;
  return Lose(0,
              absl::DataLossError(absl::StrCat(
                  "it sent something other than a list of ", count, " items")));
}

}  // namespace faultline::internal
