// What a host does after its script, so that the model can tell what is merely
// waiting from what is stuck or lost. See History::quiet and what follows it.
#ifndef FAULTLINE_TESTS_WORKLOADS_EPILOGUE_H_
#define FAULTLINE_TESTS_WORKLOADS_EPILOGUE_H_

#include <deque>
#include <map>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "tests/workloads/issuer.h"
#include "tests/workloads/links.h"
#include "tests/workloads/stage.h"

namespace faultline::workloads {

// Host 0 decides when each part is over.
class Epilogue {
 public:
  Epilogue(Stage& stage, int host, Links& links, Issuer& issuer)
      : stage_(stage), host_(host), links_(links), issuer_(issuer) {}

  void Play();

 private:
  // The expectations of one kind that an end has been given.
  struct Expecting {
    const Operation* last = nullptr;
    int failures = 0;
  };

  Operation* Start(int end, Step step,
                   absl::Duration patience = absl::ZeroDuration());
  // Returns once nothing has happened anywhere for `time`.
  void AwaitQuiet(absl::Duration time, absl::FunctionRef<void()> meanwhile);
  void SendCanaries();
  void StopFaults();
  void BeginDrain();
  void Drain();
  void Expect(int end, Action expectation, Action counterpart);
  void ConnectAfresh();
  void AwaitDelivery();

  Stage& stage_;
  const int host_;
  Links& links_;
  Issuer& issuer_;
  std::deque<Step> steps_;
  std::map<std::pair<int, Action>, Expecting> expecting_;
  // How many signals or notifications each peer has started in each session.
  std::map<std::pair<int, Action>, int> incoming_;
  size_t counted_ = 0;
};

}  // namespace faultline::workloads

#endif  // FAULTLINE_TESTS_WORKLOADS_EPILOGUE_H_
