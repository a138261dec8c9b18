#include "transport/verbs/recorder/trace_writer.h"

#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/verbs/recorder/json_line.h"

namespace faultline {
namespace {

absl::Status WriteStatus(int error, absl::string_view path) {
  if (error == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path));
}

}  // namespace

void AppendTraceLine(const TraceEvent& event, std::string& text) {
  internal::FormatJsonLine(event, [&](absl::string_view piece) {
    text.append(piece.data(), piece.size());
  });
}

absl::StatusOr<std::unique_ptr<FileTraceWriter>> FileTraceWriter::Create(
    const std::string& path) {
  const int fd = internal::CreateTraceFile(path.c_str());
  if (fd < 0) return WriteStatus(errno, path);
  std::unique_ptr<FileTraceWriter> writer(new FileTraceWriter(path, fd));
  writer->WriteLines(kTraceHeader);
  if (absl::Status status = writer->status(); !status.ok()) return status;
  return writer;
}

FileTraceWriter::FileTraceWriter(std::string path, int fd)
    : path_(std::move(path)), fd_(fd) {}

FileTraceWriter::~FileTraceWriter() { close(fd_); }

void FileTraceWriter::Write(const TraceEvent& event) {
  std::string line;
  AppendTraceLine(event, line);
  WriteLines(line);
}

void FileTraceWriter::WriteLines(absl::string_view lines) {
  const std::lock_guard lock(mutex_);
  if (error_ == 0) error_ = internal::WriteFully(fd_, lines);
}

absl::Status FileTraceWriter::status() const {
  const std::lock_guard lock(mutex_);
  return WriteStatus(error_, path_);
}

}  // namespace faultline
