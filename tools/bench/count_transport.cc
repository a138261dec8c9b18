// count_transport [--recorder]: our side of the instruction counts, on the
// hardware backend.
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "tools/bench/counted.h"
#include "tools/bench/support.h"
#include "transport/verbs/recorder/flight_recorder.h"

namespace faultline::bench {
namespace {

// As counted.h describes. What has no callback is injected, as UCX does with 8
// bytes: the buffer is free on return, and progress reaps the completion.
class TransportPeers {
 public:
  TransportPeers(const Backend& near, const Backend& far, Payloads& payloads)
      : results_(payloads.results),
        pair_(near, far, "127.0.0.1:0"),
        word_(payloads.source.data(), kWordBytes),
        inbox_(payloads.target.data(), kWordBytes),
        source_(Must(pair_.client->Register(payloads.source.data(),
                                            payloads.source.size()))),
        target_(Must(pair_.server->Register(payloads.target.data(),
                                            payloads.target.size(),
                                            {.remote_write = true}))),
        key_(Must(target_.Key())) {
    for (int page = 0; page < kPages; ++page) {
      const size_t offset = OffsetOfPage(page);
      pages_.push_back({source_.Slice(offset, kPageBytes), &key_, offset});
    }
  }

  auto Count() {
    return [&results = results_](const Completion& result) {
      results += result.status.ok() ? 1 : 0;
    };
  }

  bool Send(Side side) {
    return Started((side == kNear ? pair_.to_server : pair_.to_client)
                       .Send(1, word_, nullptr));
  }
  bool Put() { return Started(pair_.to_server.Put(word_, key_, 0, nullptr)); }
  bool SendWithCallback() {
    return Started(pair_.to_server.Send(1, word_, Count()));
  }
  bool PutPage() {
    return Started(
        pair_.to_server.Put(source_.Slice(0, kPageBytes), key_, 0, Count()));
  }
  bool SendLarge() {
    return Started(
        pair_.to_server.Send(1, source_.Slice(0, kLargeBytes), Count()));
  }
  bool PutPages() { return Started(pair_.to_server.PutBatch(pages_, Count())); }
  void Receive(Side side) {
    Must(ContextOf(side).Receive(1, inbox_, Count()).ok(), "receive");
  }
  void ReceiveLarge() {
    Must(pair_.server->Receive(1, target_.Slice(0, kLargeBytes), Count()).ok(),
         "receive");
  }
  bool Progress(Side side) const { return ContextOf(side).Progress() > 0; }

 private:
  static bool Started(const absl::Status& status) {
    if (status.ok()) return true;
    if (!IsTryAgain(status)) Must(status);
    return false;
  }
  Context& ContextOf(Side side) const {
    return side == kNear ? *pair_.client : *pair_.server;
  }

  int64_t& results_;
  ContextPair pair_;
  const ConstBuffer word_;
  const Buffer inbox_;
  Region source_;
  Region target_;
  RemoteKey key_;
  std::vector<PutPiece> pages_;
};

void CountTransport(bool record) {
  const Backend hardware = Must(HardwareBackend());
  std::optional<FlightRecorder> recorder;
  if (record) recorder = Must(FlightRecorder::Create(hardware, {}));
  Payloads payloads;
  TransportPeers peers(record ? recorder->backend() : hardware, hardware,
                       payloads);
  Counted(peers, payloads).Run();
}

}  // namespace
}  // namespace faultline::bench

int main(int argc, char** argv) {
  faultline::bench::CountTransport(argc == 2 &&
                                   argv[1] == absl::string_view("--recorder"));
}
