// The verbs table over the real libibverbs, which is loaded at run time so that
// a program also starts on a host with no RDMA.
#ifndef FAULTLINE_TRANSPORT_VERBS_HARDWARE_H_
#define FAULTLINE_TRANSPORT_VERBS_HARDWARE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

// `library` is a soname or a path, and is never unloaded. kNotFound if it is
// missing; kFailedPrecondition if it lacks a symbol of rdma-core 32 or later.
// RegDmabufMr, which is newer still, gives EOPNOTSUPP where it is absent.
absl::StatusOr<std::unique_ptr<Verbs>> LoadLibibverbs(
    const std::string& library = "libibverbs.so.1");

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_HARDWARE_H_
