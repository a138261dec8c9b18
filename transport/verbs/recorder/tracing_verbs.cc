#include "transport/verbs/recorder/tracing_verbs.h"

#include <cstddef>
#include <utility>

#include "transport/verbs/recorder/record.h"
#include "transport/verbs/recorder/recording_verbs.h"

namespace faultline {
namespace {

// How long a handle that is used after its destroy still has a name.
constexpr size_t kGoneObjects = 4096;

class TracingVerbs final : public internal::RecordingVerbs {
 public:
  TracingVerbs(Verbs& below, TraceSink& sink, TracingOptions options)
      : RecordingVerbs(below, kGoneObjects),
        sink_(sink),
        printer_(options.host, options.process),
        now_ns_(std::move(options.now_ns)) {}

 private:
  int64_t NowNs() override { return now_ns_ ? now_ns_() : 0; }
  uint64_t Operations() override { return static_cast<uint64_t>(operations_); }
  int64_t NextOperation() override { return ++operations_; }
  void OnBegin(const internal::Record& record) override {
    printer_.PrintBegin(record, sink_);
  }
  void OnReturn(const internal::Record& record) override {
    printer_.PrintReturn(record, sink_);
  }

  TraceSink& sink_;
  const internal::RecordPrinter printer_;
  const std::function<int64_t()> now_ns_;
  int64_t operations_ = 0;
};

}  // namespace

std::unique_ptr<Verbs> NewTracingVerbs(Verbs& below, TraceSink& sink,
                                       TracingOptions options) {
  return std::make_unique<TracingVerbs>(below, sink, std::move(options));
}

}  // namespace faultline
