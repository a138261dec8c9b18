// A small service, as somebody outside the checkout would write it.
#ifndef GREETING_H_
#define GREETING_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "faultline/transport/transport.h"

// Sends "hello" to the server at `address`.
absl::Status Greet(const faultline::Backend& backend,
                   const std::string& address);

// Listens at `address`, and returns the first message.
absl::StatusOr<std::string> AwaitGreeting(const faultline::Backend& backend,
                                          const std::string& address);

#endif  // GREETING_H_
