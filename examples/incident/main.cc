// dialer TRACE ADDRESS...: dials each address, with a flight recorder on.
#include <cstdio>

#include "examples/incident/dialer.h"
#include "faultline/transport/platform/backend.h"
#include "faultline/transport/verbs/recorder/flight_recorder.h"

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("usage: dialer TRACE ADDRESS...\n", stderr);
    return 2;
  }
  const auto hardware = faultline::HardwareBackend();
  const auto recorder =
      hardware.ok()
          ? faultline::FlightRecorder::Create(
                *hardware, {.path = argv[1], .write_on_fatal_signal = true})
          : hardware.status();
  if (!recorder.ok()) {
    std::fprintf(stderr, "%s\n", recorder.status().ToString().c_str());
    return 2;
  }
  const int reached =
      DialAll(*recorder->backend().verbs, {argv + 2, argv + argc});
  std::printf("reached %d of %d peers\n", reached, argc - 2);
  return reached > 0 ? 0 : 1;
}
