#include "faults/logs/clue_reader.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "faults/logs/fields.h"
#include "faults/logs/formats.h"
#include "faults/logs/pattern.h"
#include "faults/logs/unwrap.h"

namespace faultline::faults {
namespace {

constexpr size_t kMostOpen = 64;
// How far apart, among other writers' lines, the lines of a message may be.
constexpr uint64_t kLongestGap = 200;
constexpr size_t kLongestKept = 800;
constexpr size_t kContextBefore = 200;

// absl::AsciiStrToLower into a buffer that is used again.
void Lower(absl::string_view text, std::string& lower) {
  lower.assign(text.data(), text.size());
  absl::AsciiStrToLower(&lower);
}

bool HasTroubleWord(absl::string_view lower) {
  const absl::Span<const absl::string_view> words = TroubleWords();
  return std::any_of(words.begin(), words.end(), [&](absl::string_view word) {
    return FindText(lower, word) != absl::string_view::npos;
  });
}

// Whether something that is no part of an errno or a QP state comes before a
// colon or bracket: a time, a file, a level or another call.
bool LooksLikeNewMessage(absl::string_view text) {
  const size_t colon = text.find_first_of(":[");
  if (colon == absl::string_view::npos) return false;
  const absl::string_view before = text.substr(0, colon);
  Clue ignored;
  return !FindErrno(absl::AsciiStrToLower(before), ignored) &&
         !absl::StrContains(before, ',');
}

}  // namespace

void ClueReader::Read(absl::string_view line, uint64_t number) {
  while (!open_.empty() && (open_.front().lines_left == 0 ||
                            open_.front().line + kLongestGap < number)) {
    PassOnFront();
  }
  Unwrap(
      line, [this](absl::string_view text) { return IsWorthReading(text); },
      [&](absl::string_view text, absl::string_view stream) {
        ReadMessage(text, stream, number);
      });
}

void ClueReader::Finish() {
  while (!open_.empty()) PassOnFront();
}

bool ClueReader::IsWorthReading(absl::string_view line) {
  if (!open_.empty()) return true;
  Lower(line, lower_);
  return HasTroubleWord(lower_);
}

void ClueReader::ReadMessage(absl::string_view text, absl::string_view stream,
                             uint64_t number) {
  Lower(text, lower_);
  const bool troubled = HasTroubleWord(lower_);
  const std::vector<Recognized> all =
      troubled ? Recognize(lower_) : std::vector<Recognized>();

  for (Message& earlier : open_) {
    // The rest of a wrapped line has lost its prefix.
    const bool same_writer = earlier.stream == stream ||
                             (stream.empty() && &earlier == &open_.back() &&
                              earlier.line + 1 == number);
    if (earlier.lines_left == 0 || !same_writer) continue;
    --earlier.lines_left;
    if ((all.empty() || !all.front().by_format) && Continue(earlier, text)) {
      return;
    }
    // Only a completion is reported in lines that need not be adjacent.
    if (!all.empty() || (earlier.found && earlier.found->clue.status == kAny)) {
      earlier.lines_left = 0;
    }
  }

  const auto open = [&](std::optional<Recognized> found, size_t begin,
                        size_t end, int lines_left) {
    if (open_.size() == kMostOpen) PassOnFront();
    if (found) found->begin -= begin;
    open_.push_back({std::string(stream), number,
                     std::string(text.substr(begin, end - begin)), found,
                     lines_left});
  };
  for (size_t i = 0; i < all.size(); ++i) {
    const bool last = i + 1 == all.size();
    const size_t begin =
        all[i].begin - (i == 0 ? std::min(all[i].begin, kContextBefore) : 0);
    const size_t end = last ? text.size() : all[i + 1].begin;
    open(all[i], begin, std::min(end, begin + kLongestKept), last ? 3 : 0);
  }
  if (all.empty() && troubled && text.size() <= kLongestKept) {
    open(std::nullopt, 0, text.size(), 1);
  }
}

bool ClueReader::Continue(Message& message, absl::string_view text) {
  if (text.size() > kLongestKept) return false;
  // A wrap may fall between words or inside one.
  for (const absl::string_view joint : {" ", ""}) {
    std::string joined = absl::StrCat(message.text, joint, text);
    const std::vector<Recognized> all =
        Recognize(absl::AsciiStrToLower(joined));
    if (all.size() != 1 || all[0].begin >= message.text.size()) continue;
    const Recognized& found = all[0];
    const bool improves =
        message.found ? found.clue.Detail() > message.found->clue.Detail()
                      : found.by_format;
    // A line with a time or a prefix of its own is another message, whose errno
    // is not this call's.
    const bool borrows_errno =
        message.found && found.clue.call && LooksLikeNewMessage(text);
    if (!improves || borrows_errno) continue;
    if (!message.found) message.lines_left = 2;
    message.found = found;
    message.text = std::move(joined);
    return true;
  }
  return false;
}

void ClueReader::PassOnFront() {
  const Message& message = open_.front();
  if (message.found) sink_(message.found->clue, message.line, message.text);
  open_.pop_front();
}

}  // namespace faultline::faults
