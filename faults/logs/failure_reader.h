// Turns the lines of one log into failures, joining those that belong together.
#ifndef FAULTLINE_FAULTS_LOGS_FAILURE_READER_H_
#define FAULTLINE_FAULTS_LOGS_FAILURE_READER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"
#include "faults/logs/logged_failure.h"
#include "faults/logs/recognize.h"

namespace faultline::faults {

class FailureReader {
 public:
  // Gets the failures in the order of their lines, each with its line's number
  // and the words that it came from. Null stands for a line that looks like
  // trouble, but was not understood.
  using Sink = std::function<void(const LoggedFailure* failure, uint64_t line,
                                  absl::string_view words)>;

  explicit FailureReader(Sink sink) : sink_(std::move(sink)) {}

  void Read(absl::string_view line, uint64_t number);
  void Finish();
  // As CaveatOfLog gave it for any line.
  absl::string_view caveat() const { return caveat_; }

 private:
  // A message that its writer's next lines may add to: a terminal may have
  // wrapped it, and some formats take several lines.
  struct Message {
    bool MayGoOnAt(uint64_t number) const {
      return lines_left > 0 && number <= last_line;
    }
    bool AwaitsErrnoAt(uint64_t number) const;

    std::string stream;
    uint64_t line = 0;
    uint64_t last_line = 0;  // Of the log, that can add to it.
    int lines_left = 0;      // Of its own writer.
    std::string text;
    std::optional<Recognized> found;
  };

  void ReadMessage(absl::string_view text, absl::string_view stream,
                   uint64_t number);
  // Whether `text` is the rest of `message`.
  static bool Continue(Message& message, absl::string_view text);
  // Whether `text` is a line that only gives the errno of an earlier call.
  bool TakeErrnoLine(absl::string_view text, absl::string_view stream,
                     uint64_t number);
  void PassOnFront();

  Sink sink_;
  std::deque<Message> open_;
  absl::string_view caveat_;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_LOGS_FAILURE_READER_H_
