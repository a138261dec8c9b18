#include "transport/verbs/recorder/flight_recorder.h"

#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/verbs/recorder/fatal_signals.h"
#include "transport/verbs/recorder/flight_verbs.h"
#include "transport/verbs/recorder/json_line.h"
#include "transport/verbs/recorder/trace_writer.h"

namespace faultline {
namespace {

constexpr size_t kMaxOperations = size_t{1} << 24;

// Its buffer is small, since a signal's stack may be.
class SignalSafeFile final : public TraceSink {
 public:
  explicit SignalSafeFile(int fd) : fd_(fd) { Append(kTraceHeader); }

  void Write(const TraceEvent& event) override {
    internal::FormatJsonLine(event,
                             [this](absl::string_view text) { Append(text); });
  }

  // Returns 0, or the first errno so far.
  int Flush() {
    if (error_ == 0) error_ = internal::WriteFully(fd_, {buffer_, used_});
    used_ = 0;
    return error_;
  }

 private:
  void Append(absl::string_view text) {
    for (const char byte : text) {
      if (used_ == sizeof(buffer_)) Flush();
      buffer_[used_++] = byte;
    }
  }

  const int fd_;
  int error_ = 0;
  size_t used_ = 0;
  char buffer_[1024];
};

// Better said at the start than discovered after the incident.
absl::Status CheckWritable(const std::string& path) {
  if (access(path.c_str(), W_OK) == 0) return absl::OkStatus();
  if (errno == ENOENT) {
    const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
    if (access(folder.c_str(), W_OK) == 0) return absl::OkStatus();
  }
  const int error = errno;
  return absl::ErrnoToStatus(
      error, absl::StrCat("the flight recorder cannot write ", path));
}

}  // namespace

class FlightRecorder::State final : public internal::FatalSignalListener {
 public:
  State(Backend below, FlightRecorderOptions options)
      : platform_(*below.platform),
        path_(std::move(options.path)),
        verbs_(below, options.host, options.operations,
               options.destroyed_objects) {}
  ~State() { internal::RemoveFatalSignalListener(*this); }

  Backend backend() { return {&verbs_, &platform_}; }

  std::string Snapshot(absl::string_view reason) const {
    StringTraceWriter writer;
    verbs_.Print(reason, writer);
    return writer.text();
  }

  absl::Status Write(absl::string_view reason) {
    if (path_.empty()) {
      return absl::FailedPreconditionError(
          "FlightRecorderOptions::path is empty");
    }
    const std::lock_guard lock(file_mutex_);
    // Verbs wait for the snapshot, but not for the disk.
    const std::string text = Snapshot(reason);
    const auto file = FileTraceWriter::Create(path_);
    if (!file.ok()) return file.status();
    (*file)->WriteLines(absl::string_view(text).substr(kTraceHeader.size()));
    return (*file)->status();
  }

  int WriteFromSignalHandler(absl::string_view reason) const {
    const int fd = internal::CreateTraceFile(path_.c_str());
    if (fd < 0) return errno;
    SignalSafeFile file(fd);
    verbs_.PrintFromSignalHandler(reason, file);
    const int error = file.Flush();
    close(fd);
    return error;
  }

  void OnFatalSignal(absl::string_view signal) override {
    WriteFromSignalHandler(signal);
  }

  static void WriteInBackground(const std::shared_ptr<State>& state,
                                std::string reason) {
    {
      const std::lock_guard lock(state->request_mutex_);
      if (!state->requested_) state->requested_ = std::move(reason);
      if (std::exchange(state->serving_, true)) return;
    }
    const absl::Status started = state->platform_.StartThread(
        "flight-recorder", [state] { state->ServeRequests(); });
    if (started.ok()) return;
    const std::lock_guard lock(state->request_mutex_);
    state->serving_ = false;
    state->background_status_ = started;
  }

  absl::Status background_status() {
    const std::lock_guard lock(request_mutex_);
    return background_status_;
  }

 private:
  void ServeRequests() {
    std::unique_lock lock(request_mutex_);
    while (const auto reason = std::exchange(requested_, std::nullopt)) {
      lock.unlock();
      absl::Status status = Write(*reason);
      lock.lock();
      background_status_ = std::move(status);
    }
    serving_ = false;
  }

  Platform& platform_;
  const std::string path_;
  internal::FlightVerbs verbs_;
  std::mutex file_mutex_;

  std::mutex request_mutex_;
  std::optional<std::string> requested_;  // The reason for the next write.
  bool serving_ = false;
  absl::Status background_status_;
};

absl::StatusOr<FlightRecorder> FlightRecorder::Create(
    Backend below, FlightRecorderOptions options) {
  if (below.verbs == nullptr || below.platform == nullptr) {
    return absl::InvalidArgumentError("the backend lacks verbs or a platform");
  }
  if (options.operations == 0 || options.operations > kMaxOperations) {
    return absl::InvalidArgumentError(absl::StrCat(
        "FlightRecorderOptions::operations is ", options.operations,
        "; it must be from 1 to ", kMaxOperations));
  }
  const bool on_signal = options.write_on_fatal_signal;
  if (!options.path.empty()) {
    if (absl::Status status = CheckWritable(options.path); !status.ok()) {
      return status;
    }
  } else if (on_signal) {
    return absl::InvalidArgumentError(
        "FlightRecorderOptions::write_on_fatal_signal needs a path");
  }
  auto state = std::make_shared<State>(below, std::move(options));
  if (on_signal) {
    const absl::Status status = internal::AddFatalSignalListener(*state);
    if (!status.ok()) return status;
  }
  return FlightRecorder(std::move(state));
}

FlightRecorder::FlightRecorder(std::shared_ptr<State> state)
    : state_(std::move(state)) {}
FlightRecorder::FlightRecorder(FlightRecorder&&) noexcept = default;
FlightRecorder& FlightRecorder::operator=(FlightRecorder&&) noexcept = default;
FlightRecorder::~FlightRecorder() = default;

Backend FlightRecorder::backend() const { return state_->backend(); }

std::string FlightRecorder::Snapshot(absl::string_view reason) const {
  return state_->Snapshot(reason);
}

absl::Status FlightRecorder::Write(absl::string_view reason) const {
  return state_->Write(reason);
}

int FlightRecorder::WriteFromSignalHandler(absl::string_view reason) const {
  return state_->WriteFromSignalHandler(reason);
}

std::function<void(const absl::Status&)> FlightRecorder::PoisonHook() const {
  return [weak = std::weak_ptr(state_)](const absl::Status& cause) {
    if (const std::shared_ptr<State> state = weak.lock()) {
      State::WriteInBackground(
          state, absl::StrCat("a connection was poisoned: ", cause.message()));
    }
  };
}

absl::Status FlightRecorder::poison_write_status() const {
  return state_->background_status();
}

}  // namespace faultline
