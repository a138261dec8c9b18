// What the parts of one injecting table share.
#ifndef FAULTLINE_FAULTS_INJECT_LAYER_STATE_H_
#define FAULTLINE_FAULTS_INJECT_LAYER_STATE_H_

#include <mutex>

#include "faults/inject/injecting_verbs.h"
#include "faults/inject/injector.h"
#include "faults/inject/object_notes.h"
#include "transport/platform/platform.h"
#include "transport/verbs/verbs.h"

namespace faultline::faults {

struct LayerState {
  Injector& injector;
  Verbs& below;
  Platform& platform;
  const LayerOptions options;
  const Party party;

  // Guards the objects and whatever the parts keep. Never held across a call to
  // any of the members above: they may block, or run another task.
  std::mutex mutex = {};
  LayerObjects objects = {};
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_LAYER_STATE_H_
