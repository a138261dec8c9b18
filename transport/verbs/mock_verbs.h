// A GoogleMock double of the verbs table, for unit tests that script a few
// calls. For behaviour, use the simulator.
#ifndef FAULTLINE_TRANSPORT_VERBS_MOCK_VERBS_H_
#define FAULTLINE_TRANSPORT_VERBS_MOCK_VERBS_H_

#include "gmock/gmock.h"
#include "verbs.h"

namespace faultline {

class MockVerbs : public Verbs {
 public:
  MockVerbs();
  ~MockVerbs() override;

#define FAULTLINE_MOCK(Method, name, family, convention, Result, params, args) \
  MOCK_METHOD(Result, Method, params, (override));
  FAULTLINE_VERB_LIST(FAULTLINE_MOCK)
#undef FAULTLINE_MOCK
};

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_MOCK_VERBS_H_
