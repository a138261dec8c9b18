// count_transport [--recorder]: our side of the instruction counts, on the
// hardware backend.
#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"
#include "tools/bench/counted.h"
#include "tools/bench/support.h"
#include "transport/verbs/recorder/flight_recorder.h"

namespace faultline::bench {
namespace {

// Sends and puts are injected, as UCX does with 8 bytes: the buffer is free on
// return, and the completion is reaped by progress.
class TransportPeers {
 public:
  TransportPeers(const Backend& sender, const Backend& receiver)
      : pair_(sender, receiver, "127.0.0.1:0"),
        region_(Must(pair_.server->Register(&window_, sizeof(window_),
                                            {.remote_write = true}))),
        key_(Must(region_.Key())) {}

  bool Send() {
    return Started(
        pair_.to_server.Send(1, {&payload_, sizeof(payload_)}, nullptr));
  }
  bool Put() {
    return Started(
        pair_.to_server.Put({&payload_, sizeof(payload_)}, key_, 0, nullptr));
  }
  void PostReceive() {
    Must(pair_.server
             ->Receive(1, {&inbox_, sizeof(inbox_)},
                       [this](const Completion& result) {
                         received_ += result.status.ok() ? 1 : 0;
                       })
             .ok(),
         "receive");
  }
  bool Progress(bool sender) const {
    return (sender ? pair_.client : pair_.server)->Progress() > 0;
  }
  int64_t received() const { return received_; }
  void CheckPuts() const {
    Must(inbox_ == payload_ && window_ == payload_, "the bytes are wrong");
  }

 private:
  static bool Started(const absl::Status& status) {
    if (status.ok()) return true;
    if (!IsTryAgain(status)) Must(status);
    return false;
  }

  const uint64_t payload_ = 0x1122334455667788;
  uint64_t inbox_ = 0;
  uint64_t window_ = 0;
  int64_t received_ = 0;
  ContextPair pair_;
  Region region_;
  RemoteKey key_;
};

void CountTransport(bool record) {
  const Backend hardware = Must(HardwareBackend());
  std::optional<FlightRecorder> recorder;
  if (record) recorder = Must(FlightRecorder::Create(hardware, {}));
  TransportPeers peers(record ? recorder->backend() : hardware, hardware);
  Counted(peers).Run();
}

}  // namespace
}  // namespace faultline::bench

int main(int argc, char** argv) {
  faultline::bench::CountTransport(argc == 2 &&
                                   argv[1] == absl::string_view("--recorder"));
}
