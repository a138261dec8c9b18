#include "faults/logs/incident.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "faults/logs/failure_reader.h"
#include "faults/logs/formats.h"
#include "faults/logs/line_reader.h"
#include "faults/logs/suspects.h"
#include "text/input_file.h"

namespace faultline::faults {
namespace {

constexpr uint64_t kNearLines = 10;
constexpr uint64_t kRepeatsRead = 8;

std::string Quotation(absl::string_view place, absl::string_view words) {
  constexpr size_t kLongest = 400;
  return absl::StrCat(place, ": ", words.substr(0, kLongest),
                      words.size() > kLongest ? "..." : "");
}

}  // namespace

std::string Symptom::Source() const {
  std::string source = Quotation(place, words);
  if (repeats > 0)
    absl::StrAppend(&source, "\n(and ", repeats, " more like it)");
  return source;
}

absl::Status Incident::ReadFile(const std::string& path,
                                const Progress& progress) {
  ++logs_;
  last_complaint_ = 0;
  FailureReader failures(
      std::bind_front(&Incident::Add, this, path == "-" ? "<stdin>" : path));
  LineReader lines(std::bind_front(&FailureReader::Read, &failures));
  absl::Status fed;
  uint64_t done = 0;
  absl::Status status =
      ReadInputInPieces(path, [&](absl::string_view bytes, uint64_t size) {
        fed = lines.Feed(bytes);
        if (progress) progress(done += bytes.size(), size);
        return fed.ok();
      });
  status.Update(fed);
  status.Update(lines.Finish());
  FinishLog(failures);
  return status;
}

void Incident::ReadText(absl::string_view name, absl::string_view text) {
  ++logs_;
  last_complaint_ = 0;
  FailureReader failures(std::bind_front(&Incident::Add, this, name));
  uint64_t number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    failures.Read(line, ++number);
  }
  FinishLog(failures);
}

void Incident::FinishLog(FailureReader& failures) {
  failures.Finish();
  for (Symptom& symptom : symptoms_) {
    if (symptom.log == logs_ && symptom.failure.caveat.empty())
      symptom.failure.caveat = failures.caveat();
  }
}

void Incident::Add(absl::string_view name, const LoggedFailure* failure,
                   uint64_t line, absl::string_view words) {
  const auto place = [&](uint64_t number) {
    return absl::StrCat(absl::StrReplaceAll(name, {{"\n", "?"}}), ":", number);
  };
  if (failure == nullptr) {
    last_complaint_ = line;
    if (!SpeaksOfRdma(words)) return;
    std::string wording = WordingOf(words);
    if (unread_wordings_.contains(wording)) return;
    if (unread_.size() == kMostUnread) {
      ++unread_omitted_;
      return;
    }
    unread_wordings_.insert(std::move(wording));
    return unread_.push_back(Quotation(place(line), words));
  }
  if (IsRoutine(*failure)) return;
  const auto known = std::ranges::find_if(symptoms_, [&](const Symptom& old) {
    return old.failure.IsLike(*failure) &&
           old.failure.by_kernel == failure->by_kernel;
  });
  if (known != symptoms_.end()) {
    if (++known->repeats < kRepeatsRead)
      known->wordings.insert(WordingOf(words));
    if (failure->Detail() > known->failure.Detail()) {
      known->failure = *failure;
      known->place = place(line);
      known->words = std::string(words);
    }
  } else if (symptoms_.size() < kMostSymptoms) {
    symptoms_.push_back({*failure, logs_, place(line), std::string(words)});
    symptoms_.back().wordings = {WordingOf(words)};
    if (last_complaint_ != 0 && line - last_complaint_ <= kNearLines)
      symptoms_.back().after_complaint = place(last_complaint_);
  } else {
    ++symptoms_omitted_;
  }
}

std::string WordingOf(absl::string_view message) {
  std::string wording;
  for (const absl::string_view word : absl::StrSplit(
           message, absl::ByAnyChar(" \t:,=()[]"), absl::SkipEmpty())) {
    if (std::ranges::none_of(word, absl::ascii_isdigit)) {
      absl::StrAppend(&wording, word, " ");
    }
  }
  return wording;
}

}  // namespace faultline::faults
