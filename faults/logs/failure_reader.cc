#include "faults/logs/failure_reader.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "faults/logs/formats.h"
#include "faults/logs/unwrap.h"

namespace faultline::faults {
namespace {

constexpr size_t kMostOpen = 64;
// How far apart, among other writers' lines, the lines of a message may be.
constexpr uint64_t kLongestGap = 200;
constexpr int kMostLinesAdded = 3;
constexpr uint64_t kFarthestErrno = 6;
constexpr size_t kLongestKept = 800;
constexpr size_t kContextBefore = 200;

// A wrapped line goes on at once, but other writers may come between the lines
// of a format that has several.
uint64_t LastLineOf(uint64_t first, const std::optional<Recognized>& found) {
  return first + (found && found->lacks_details ? kLongestGap : 1);
}

// Whether something that is no part of an errno or a QP state comes before a
// colon or bracket: a time, a file, a level or another call.
bool LooksLikeNewMessage(absl::string_view text) {
  const size_t colon = text.find_first_of(":[");
  if (colon == absl::string_view::npos) return false;
  const absl::string_view before = text.substr(0, colon);
  LoggedFailure ignored;
  return !FindErrno(absl::AsciiStrToLower(before), ignored) &&
         !absl::StrContains(before, ',');
}

}  // namespace

bool FailureReader::Message::AwaitsErrnoAt(uint64_t number) const {
  return found && found->failure.call && found->failure.error == 0 &&
         number <= line + kFarthestErrno;
}

void FailureReader::Read(absl::string_view line, uint64_t number) {
  while (!open_.empty() && !open_.front().MayGoOnAt(number) &&
         !open_.front().AwaitsErrnoAt(number)) {
    PassOnFront();
  }
  Unwrap(
      line,
      [this](absl::string_view text) {
        return !open_.empty() || HasKeyword(text);
      },
      [&](absl::string_view text, absl::string_view stream) {
        ReadMessage(text, stream, number);
      });
}

void FailureReader::Finish() {
  while (!open_.empty()) PassOnFront();
}

void FailureReader::ReadMessage(absl::string_view text,
                                absl::string_view stream, uint64_t number) {
  const bool has_keyword = HasKeyword(text);
  std::vector<Recognized> all;
  if (has_keyword) all = Recognize(absl::AsciiStrToLower(text));
  if (has_keyword && caveat_.empty()) caveat_ = CaveatOfLog(text);

  for (Message& earlier : open_) {
    // The rest of a wrapped line has lost its prefix.
    const bool same_writer = earlier.stream == stream ||
                             (stream.empty() && earlier.line + 1 == number);
    if (!same_writer || !earlier.MayGoOnAt(number)) continue;
    --earlier.lines_left;
    if ((all.empty() || !all.front().by_format) && Continue(earlier, text)) {
      earlier.last_line = LastLineOf(number, earlier.found);
      return;
    }
    if (!all.empty()) earlier.lines_left = 0;
  }

  if (all.empty() && TakeErrnoLine(text, stream, number)) return;

  const auto open = [&](std::optional<Recognized> found, size_t begin,
                        size_t end, bool may_go_on) {
    if (open_.size() == kMostOpen) PassOnFront();
    open_.push_back({std::string(stream), number, LastLineOf(number, found),
                     may_go_on ? kMostLinesAdded : 0,
                     std::string(text.substr(begin, end - begin)), found});
  };
  for (size_t i = 0; i < all.size(); ++i) {
    const bool last = i + 1 == all.size();
    const size_t begin =
        all[i].begin - (i == 0 ? std::min(all[i].begin, kContextBefore) : 0);
    const size_t end = last ? text.size() : all[i + 1].begin;
    open(all[i], begin, std::min(end, begin + kLongestKept), last);
  }
  if (all.empty() && has_keyword && text.size() <= kLongestKept) {
    open(std::nullopt, 0, text.size(), true);
  }
}

bool FailureReader::Continue(Message& message, absl::string_view text) {
  if (text.size() > kLongestKept) return false;
  // The errno of another message is not this call's.
  if (message.found && message.found->failure.status == kAny &&
      LooksLikeNewMessage(text)) {
    return false;
  }
  // A wrap may fall between words or inside one.
  for (const absl::string_view joint : {" ", ""}) {
    std::string joined = absl::StrCat(message.text, joint, text);
    const std::vector<Recognized> all =
        RecognizeFormats(absl::AsciiStrToLower(joined));
    if (all.size() != 1 || all[0].begin >= message.text.size() ||
        (all[0].needs_rdma && !SpeaksOfRdma(message.text)) ||
        (message.found &&
         all[0].failure.Detail() <= message.found->failure.Detail())) {
      continue;
    }
    message.found = all[0];
    message.text = std::move(joined);
    return true;
  }
  return false;
}

bool FailureReader::TakeErrnoLine(absl::string_view text,
                                  absl::string_view stream, uint64_t number) {
  static const LogPattern kLabel = "^ (errno|error|reason)( code|) (:|=)";
  const auto last =
      std::find_if(open_.rbegin(), open_.rend(), [&](const Message& message) {
        return message.found && message.stream == stream;
      });
  if (last == open_.rend() || !last->AwaitsErrnoAt(number)) return false;
  const std::string lower = absl::AsciiStrToLower(text);
  LoggedFailure& failure = last->found->failure;
  if (!kLabel.Find(lower, failure) || !FindErrno(lower, failure)) return false;
  absl::StrAppend(&last->text, " ", text);
  return true;
}

void FailureReader::PassOnFront() {
  const Message& message = open_.front();
  if (message.found) {
    sink_(&message.found->failure, message.line, message.text);
  } else if (LooksLikeTrouble(message.text)) {
    sink_(nullptr, message.line, message.text);
  }
  open_.pop_front();
}

}  // namespace faultline::faults
