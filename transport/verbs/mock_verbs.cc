#include "transport/verbs/mock_verbs.h"

namespace faultline {

// Out of line, so that the mock's templates are compiled once.
MockVerbs::MockVerbs() = default;
MockVerbs::~MockVerbs() = default;

}  // namespace faultline
