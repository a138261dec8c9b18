// A client puts a megabyte into a server's memory; the server checks it and
// inverts it; the client gets it back and checks that.
#ifndef FAULTLINE_EXAMPLES_CLIENT_SERVER_EXCHANGE_H_
#define FAULTLINE_EXAMPLES_CLIENT_SERVER_EXCHANGE_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "faultline/transport/transport.h"

namespace example {

// Both take their NIC as an argument, so a test can give them a simulated one.
absl::Status ServeOneClient(const faultline::Backend& backend,
                            absl::string_view address);
absl::Status CallServer(const faultline::Backend& backend,
                        absl::string_view address);

}  // namespace example

#endif  // FAULTLINE_EXAMPLES_CLIENT_SERVER_EXCHANGE_H_
