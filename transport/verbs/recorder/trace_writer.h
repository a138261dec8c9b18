// Sinks that store a trace as JSON Lines, in the format of docs/traces.md.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_TRACE_WRITER_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_TRACE_WRITER_H_

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "transport/verbs/trace_event.h"

namespace faultline {

inline constexpr int kTraceVersion = 1;
inline constexpr absl::string_view kTraceHeader = "{\"faultline_trace\":1}\n";

// Appends `event` as one line, with its newline.
void AppendTraceLine(const TraceEvent& event, std::string& text);

// Keeps a trace, header included, in memory. One thread at a time.
class StringTraceWriter final : public TraceSink {
 public:
  void Write(const TraceEvent& event) override {
    AppendTraceLine(event, text_);
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_{kTraceHeader};
};

// Hands each line to the kernel as it comes, so that a crash loses nothing.
// Any thread may call.
class FileTraceWriter final : public TraceSink {
 public:
  // Creates or empties `path`, and writes the header.
  static absl::StatusOr<std::unique_ptr<FileTraceWriter>> Create(
      const std::string& path);
  ~FileTraceWriter() override;

  void Write(const TraceEvent& event) override;
  // Adds whole lines that AppendTraceLine made, perhaps in another process.
  void WriteLines(absl::string_view lines);

  // The first failure to write, after which nothing more is written.
  absl::Status status() const;

 private:
  FileTraceWriter(std::string path, int fd);

  const std::string path_;
  const int fd_;
  mutable std::mutex mutex_;
  int error_ = 0;
};

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_TRACE_WRITER_H_
