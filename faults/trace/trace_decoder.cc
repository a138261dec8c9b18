#include "faults/trace/trace_decoder.h"

#include <cstddef>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "transport/verbs/verb_status.h"

namespace faultline::faults {
namespace {

// More than a header's start with its mark, in any encoding.
constexpr size_t kBytesHeldBack = 64;

// Where traces begin, other than at the first byte.
std::set<size_t> StartsOfTraces(absl::string_view bytes) {
  constexpr absl::string_view kUtf8Mark = "\xef\xbb\xbf";
  std::string little_endian = "\xff\xfe";
  std::string big_endian = "\xfe\xff";
  for (const char c : kHeaderStart) {
    little_endian += {c, '\0'};
    big_endian += {'\0', c};
  }
  std::set<size_t> starts;
  for (const std::string& start :
       {std::string(kHeaderStart), little_endian, big_endian}) {
    for (size_t at = 0; (at = bytes.find(start, at + 1)) != bytes.npos;) {
      const bool marked = absl::EndsWith(bytes.substr(0, at), kUtf8Mark);
      starts.insert(marked ? at - kUtf8Mark.size() : at);
    }
  }
  starts.erase(0);
  return starts;
}

}  // namespace

absl::StatusOr<std::string> TraceDecoder::Decode(absl::string_view bytes,
                                                 bool last) {
  held_.append(bytes.data(), bytes.size());
  if (offset_ == 0 && absl::StartsWith(held_, "\x1f\x8b")) {
    return absl::InvalidArgumentError(
        "this is compressed: pipe it through zcat, and name '-'");
  }
  std::string text;
  absl::Status status;
  const uint64_t first = offset_;
  for (const size_t start : StartsOfTraces(held_))
    status.Update(Take(first + start - offset_, /*ends_a_trace=*/true, text));
  if (last) {
    status.Update(Take(held_.size(), /*ends_a_trace=*/true, text));
  } else if (held_.size() >= 2 * kBytesHeldBack) {
    status.Update(
        Take(held_.size() - kBytesHeldBack, /*ends_a_trace=*/false, text));
  }
  if (!status.ok()) return status;
  return text;
}

absl::Status TraceDecoder::Take(size_t count, bool ends_a_trace,
                                std::string& text) {
  const bool is_first = offset_ == start_;
  // One so short cannot be told from a mark that is cut off.
  const std::string part = decoder_.Decode(
      held_.substr(0, count), /*last=*/is_first && count < kLongestMark);
  held_.erase(0, count);
  offset_ += count;
  text += part;
  absl::Status status = decoder_.status();
  if (is_first) status.Update(CheckStartOfText(part));
  if (!status.ok() && start_ != 0)
    status = Annotate(status, absl::StrCat("the trace from byte ", start_ + 1));
  if (ends_a_trace) {
    cut_off_ |= std::exchange(decoder_, {}).has_pending();
    start_ = offset_;
  }
  return status;
}

}  // namespace faultline::faults
