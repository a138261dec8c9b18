#ifndef FAULTLINE_EXAMPLES_OBJECT_STORE_CLIENT_H_
#define FAULTLINE_EXAMPLES_OBJECT_STORE_CLIENT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "examples/object_store/protocol.h"
#include "faultline/transport/transport.h"

namespace object_store {

// Its calls block. A put that fails may still have been stored, whole.
class Client {
 public:
  Client(faultline::Context& context, faultline::Endpoint server)
      : context_(context), server_(std::move(server)) {}

  // `object` must not be empty.
  absl::Status Put(absl::string_view name, std::string object);
  absl::StatusOr<std::string> Get(absl::string_view name, size_t max_bytes);

 private:
  // Offers `memory` to the server for one request. Returns the object's size.
  absl::StatusOr<uint64_t> Call(Method method, absl::string_view name,
                                const std::shared_ptr<std::string>& memory);

  faultline::Context& context_;
  faultline::Endpoint server_;
  uint64_t last_tag_ = 0;
};

}  // namespace object_store

#endif  // FAULTLINE_EXAMPLES_OBJECT_STORE_CLIENT_H_
