// Greets itself through the hardware backend, and prints what arrived.
#include <iostream>
#include <thread>

#include "greeting.h"

int main() {
  const absl::StatusOr<faultline::Backend> backend =
      faultline::HardwareBackend();
  absl::StatusOr<std::string> text =
      backend.status().ok() ? absl::UnknownError("not run") : backend.status();
  if (backend.ok()) {
    std::jthread client(
        [&] { Greet(*backend, "localhost:17471").IgnoreError(); });
    text = AwaitGreeting(*backend, "127.0.0.1:17471");
  }
  std::cout << (text.ok() ? *text : text.status().ToString()) << "\n";
  return text.ok() ? 0 : 1;
}
