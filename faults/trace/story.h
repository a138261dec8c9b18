// A trace told in words, for a terminal.
#ifndef FAULTLINE_FAULTS_TRACE_STORY_H_
#define FAULTLINE_FAULTS_TRACE_STORY_H_

#include <string>
#include <vector>

#include "faults/trace/diagnosis.h"
#include "faults/trace/recording.h"

namespace faultline::faults {

// What the trace covers, and what it lacks: a sentence each.
std::vector<std::string> Summary(const Recording& recording);

// A step's text, with how often it happened.
std::string StepText(const Step& step);

// The first cause, then all that went wrong in order, then what was left.
std::string TellStory(const Recording& recording, const Diagnosis& diagnosis);

// What the replay had to inject, what followed by itself, and where it differs.
std::string TellReplay(const Recording& recording, const Diagnosis& diagnosis);

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_TRACE_STORY_H_
