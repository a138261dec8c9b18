// A client whose only witness is its flight recorder, as on hardware.
#ifndef FAULTLINE_TESTS_INCIDENT_SCENE_H_
#define FAULTLINE_TESTS_INCIDENT_SCENE_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"
#include "faults/apply/apply.h"
#include "faults/plan/parse.h"
#include "faults/trace/diagnosis.h"
#include "faults/trace/recording.h"
#include "tests/field/node.h"
#include "tests/support/fired.h"
#include "transport/verbs/recorder/flight_recorder.h"
#include "verbs_sim/world.h"

namespace faultline::field {

inline faults::Recording Read(absl::string_view trace) {
  return faults::Recording::From(faults::ParseTrace(trace)).value();
}

struct Scene {
  explicit Scene(absl::string_view plan = "",
                 FlightRecorderOptions options = {})
      : run(faults::AppliedPlan::Create(faults::ParsePlan(plan).value(),
                                        {.check_leaks = false})
                .value()),
        recorder(RecordClient(std::move(options))) {}

  ~Scene() { test::ExpectEveryRuleFired(*run); }

  FlightRecorder RecordClient(FlightRecorderOptions options) const {
    options.host = "client";
    return FlightRecorder::Create(world.host("client").backend(),
                                  std::move(options))
        .value();
  }

  faults::Recording Recorded() const {
    return Read(recorder.Snapshot("a test"));
  }

  std::unique_ptr<faults::AppliedPlan> run;
  sim::World& world = run->world();
  FlightRecorder recorder;
  Node server{world.host("server").backend()};
};

}  // namespace faultline::field

#endif  // FAULTLINE_TESTS_INCIDENT_SCENE_H_
