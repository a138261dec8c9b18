#include "tools/ranks/rank.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace faultline::multinode {
namespace {

constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;

uint64_t Mix(uint64_t state, uint64_t value) {
  state = (state + value + 1) * kOddMultiplier;
  return state ^ (state >> 29);
}

// What callbacks write. They can outlast a run that has failed.
struct ExchangeProgress {
  int outstanding = 0;
  int64_t sent = 0;
  absl::Duration latency;
  int failed_peer = 0;
  absl::Status failure;
};

// A rank's memory has a window of slots for each rank that sends to it, in
// order, and then one for each rank that it sends to.
class Exchange {
 public:
  Exchange(Context& context, Group& group, const Pattern& pattern,
           const Method& method, const Load& load)
      : context_(context),
        platform_(*context.backend().platform),
        group_(group),
        pattern_(pattern),
        method_(method),
        load_(load),
        sources_(SourcesOf(group.rank())) {
    for (int peer = 0; peer < group_.size(); ++peer) {
      if (peer != group_.rank() &&
          pattern_.sends(group_.rank(), peer, group_.size()))
        targets_.push_back({.rank = peer});
    }
  }

  absl::StatusOr<Measurement> Run() {
    absl::Status status = Prepare();
    if (status.ok()) status = group_.Barrier();
    const absl::Time start = platform_.Now();
    for (round_ = 0; status.ok() && round_ < load_.rounds; ++round_) {
      status = RunRound();
      if (status.ok()) status = group_.Barrier();
    }
    if (!status.ok()) return status;
    return Summarize(platform_.Now() - start);
  }

 private:
  struct Target {
    int rank = 0;
    RemoteKey key;
    size_t window_there = 0;
  };

  std::vector<int> SourcesOf(int rank) const {
    std::vector<int> sources;
    for (int peer = 0; peer < group_.size(); ++peer) {
      if (peer != rank && pattern_.sends(peer, rank, group_.size()))
        sources.push_back(peer);
    }
    return sources;
  }

  size_t Offset(size_t window, int slot) const {
    return (window * load_.window + slot) * load_.message_bytes;
  }

  absl::Span<char> Bytes(size_t window, int slot) const {
    return {memory_->data() + Offset(window, slot), load_.message_bytes};
  }

  Buffer Slot(size_t window, int slot) const {
    return region_.Slice(Offset(window, slot), load_.message_bytes);
  }

  uint64_t Seed(int from, int to, int slot) const {
    return Mix(Mix(Mix(Mix(0, from), to), round_), slot);
  }

  absl::Status Prepare() {
    memory_ = std::make_shared<std::vector<char>>(
        std::max<size_t>(1, Offset(sources_.size() + targets_.size(), 0)));
    absl::StatusOr<Region> region = context_.Register(
        memory_->data(), memory_->size(),
        {.remote_write = method_.one_sided, .owner = memory_});
    if (!region.ok()) return group_.Fail(group_.rank(), region.status());
    region_ = *std::move(region);
    if (!method_.one_sided) return absl::OkStatus();

    const absl::StatusOr<RemoteKey> mine = region_.Key();
    if (!mine.ok()) return group_.Fail(group_.rank(), mine.status());
    const absl::StatusOr<std::vector<std::string>> keys =
        group_.AllGather(mine->Serialize());
    if (!keys.ok()) return keys.status();
    for (Target& target : targets_) {
      absl::StatusOr<RemoteKey> key = RemoteKey::Parse((*keys)[target.rank]);
      if (!key.ok()) return group_.Fail(target.rank, key.status());
      target.key = *std::move(key);
      const std::vector<int> sources = SourcesOf(target.rank);
      target.window_there =
          std::find(sources.begin(), sources.end(), group_.rank()) -
          sources.begin();
    }
    return absl::OkStatus();
  }

  absl::Status Start(int peer, bool sending,
                     absl::FunctionRef<absl::Status(Callback&&)> start) {
    absl::Status verdict = absl::UnknownError("not started");
    bool answered = false;
    const auto try_start = [&] {
      if (answered) return true;
      verdict = start([progress = progress_, &platform = platform_,
                       posted = platform_.Now(), peer,
                       sending](const Completion& result) {
        --progress->outstanding;
        if (progress->failure.ok()) progress->failed_peer = peer;
        progress->failure.Update(result.status);
        if (!sending) return;
        ++progress->sent;
        progress->latency += platform.Now() - posted;
      });
      answered = !IsTryAgain(verdict);
      return answered;
    };
    ++progress_->outstanding;
    if (!try_start()) {
      if (absl::Status waited = group_.RunUntil(
              try_start, absl::StrCat("room to reach rank ", peer));
          !waited.ok())
        return waited;
    }
    return verdict.ok() ? verdict : group_.Fail(peer, verdict);
  }

  absl::Status StartReceive(size_t source, int slot) {
    Endpoint peer = group_.endpoint(sources_[source]);
    return Start(sources_[source], false, [&](Callback&& done) {
      return method_.one_sided
                 ? peer.ExpectNotification(slot, std::move(done)).status()
                 : peer.Receive(slot, Slot(source, slot), std::move(done))
                       .status();
    });
  }

  absl::Status StartSend(size_t index, int slot) {
    const Target& target = targets_[index];
    const size_t window = sources_.size() + index;
    FillPayload(Seed(group_.rank(), target.rank, slot), Bytes(window, slot));
    Endpoint peer = group_.endpoint(target.rank);
    return Start(target.rank, true, [&](Callback&& done) {
      return method_.one_sided
                 ? peer.PutAndNotify(Slot(window, slot), target.key,
                                     Offset(target.window_there, slot), slot,
                                     std::move(done))
                 : peer.Send(slot, Slot(window, slot), std::move(done));
    });
  }

  absl::Status Verify(size_t source, int slot) {
    const size_t wrong = FirstWrongByte(
        Seed(sources_[source], group_.rank(), slot), Bytes(source, slot));
    if (wrong == load_.message_bytes) return absl::OkStatus();
    return group_.Fail(
        sources_[source],
        absl::DataLossError(absl::StrCat("byte ", wrong, " of its message ",
                                         slot, " to rank ", group_.rank(),
                                         " in round ", round_, " is wrong")));
  }

  absl::Status ForEachSlot(size_t peers,
                           absl::Status (Exchange::*step)(size_t, int)) {
    for (int slot = 0; slot < load_.window; ++slot) {
      for (size_t peer = 0; peer < peers; ++peer) {
        if (absl::Status status = (this->*step)(peer, slot); !status.ok())
          return status;
      }
    }
    return absl::OkStatus();
  }

  absl::Status RunRound() {
    absl::Status status = ForEachSlot(sources_.size(), &Exchange::StartReceive);
    if (status.ok())
      status = ForEachSlot(targets_.size(), &Exchange::StartSend);
    if (status.ok())
      status = group_.RunUntil(
          [&] {
            return progress_->outstanding == 0 || !progress_->failure.ok();
          },
          "the messages of a round");
    if (!status.ok()) return status;
    if (!progress_->failure.ok())
      return group_.Fail(progress_->failed_peer, progress_->failure);
    return ForEachSlot(sources_.size(), &Exchange::Verify);
  }

  absl::StatusOr<Measurement> Summarize(absl::Duration elapsed) {
    const absl::StatusOr<std::vector<std::string>> reports =
        group_.AllGather(absl::StrCat(
            progress_->sent, " ", absl::ToInt64Nanoseconds(progress_->latency),
            " ", absl::ToInt64Nanoseconds(elapsed)));
    if (!reports.ok()) return reports.status();
    Measurement total;
    absl::Duration latency;
    for (int rank = 0; rank < group_.size(); ++rank) {
      const std::vector<absl::string_view> words =
          absl::StrSplit((*reports)[rank], ' ');
      uint32_t sent = 0;
      int64_t latency_ns = 0;
      int64_t elapsed_ns = 0;
      if (words.size() != 3 || !absl::SimpleAtoi(words[0], &sent) ||
          !absl::SimpleAtoi(words[1], &latency_ns) ||
          !absl::SimpleAtoi(words[2], &elapsed_ns)) {
        return group_.Fail(
            rank, absl::DataLossError("its figures cannot be read; do all "
                                      "ranks have the same flags?"));
      }
      total.messages += sent;
      latency += absl::Nanoseconds(latency_ns);
      total.elapsed = std::max(total.elapsed, absl::Nanoseconds(elapsed_ns));
    }
    total.mean_latency = latency / std::max<int64_t>(1, total.messages);
    return total;
  }

  Context& context_;
  Platform& platform_;
  Group& group_;
  const Pattern& pattern_;
  const Method& method_;
  const Load& load_;
  const std::vector<int> sources_;
  std::vector<Target> targets_;
  std::shared_ptr<std::vector<char>> memory_;
  Region region_;
  const std::shared_ptr<ExchangeProgress> progress_ =
      std::make_shared<ExchangeProgress>();
  int round_ = 0;
};

absl::Status RunPatterns(Context& context, const RankOptions& job) {
  absl::StatusOr<Group> group = Group::Join(context, job.group);
  if (!group.ok()) return group.status();
  for (const Pattern& pattern : job.patterns) {
    for (const Method& method : job.methods) {
      const absl::StatusOr<Measurement> measured =
          RunPattern(context, *group, pattern, method, job.load);
      if (!measured.ok()) return measured.status();
      if (group->rank() == 0 && job.report)
        job.report(pattern, method, *measured);
    }
  }
  return absl::OkStatus();
}

}  // namespace

RankResult RunRank(const Backend& backend, const RankOptions& job) {
  const absl::StatusOr<std::unique_ptr<Context>> context =
      Context::Open(backend, job.context);
  if (!context.ok()) return {.status = context.status()};
  RankResult result;
  result.status = RunPatterns(**context, job);
  result.closed = (*context)->Close();
  result.objects_left = (*context)->counters()->live_objects.value();
  return result;
}

absl::StatusOr<Measurement> RunPattern(Context& context, Group& group,
                                       const Pattern& pattern,
                                       const Method& method, const Load& load) {
  return Exchange(context, group, pattern, method, load).Run();
}

void FillPayload(uint64_t seed, absl::Span<char> bytes) {
  char* const data = bytes.data();
  const size_t size = bytes.size();
  for (size_t at = 0; at < size; at += sizeof(seed)) {
    seed = Mix(seed, at);
    std::memcpy(data + at, &seed,
                size - at < sizeof(seed) ? size - at : sizeof(seed));
  }
}

size_t FirstWrongByte(uint64_t seed, absl::Span<const char> bytes) {
  std::string expected(bytes.size(), '\0');
  FillPayload(seed, absl::MakeSpan(expected));
  if (expected == absl::string_view(bytes.data(), bytes.size()))
    return bytes.size();
  return std::mismatch(bytes.begin(), bytes.end(), expected.begin()).first -
         bytes.begin();
}

}  // namespace faultline::multinode
