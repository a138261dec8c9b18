#include "faults/logs/log_plan.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "faults/logs/consequences.h"
#include "faults/logs/suspects.h"
#include "faults/plan/format.h"

namespace faultline::faults {
namespace {

class LogPlanWriter {
 public:
  explicit LogPlanWriter(const Incident& incident)
      : incident_(incident),
        symptoms_(incident.symptoms()),
        roots_(RootCauses(symptoms_)) {}

  LogPlan Write() && {
    if (roots_.empty()) {
      WriteWithoutCause();
    } else {
      WriteFirstCause();
      for (size_t i = 0; i < symptoms_.size(); ++i) {
        if (i != roots_[0]) WriteOther(i);
      }
      WeighDoubts();
    }
    AddSection("Not injected:", left_out_);
    if (incident_.symptoms_omitted() != 0) {
      AddParagraph(absl::StrCat(incident_.symptoms_omitted(),
                                " more lines were left out: the limit is ",
                                Incident::kMostSymptoms,
                                " different failures."));
    }
    AddParagraph(DescribeUnread(incident_));
    return std::move(result_);
  }

 private:
  std::vector<Rule>& rules() { return result_.plan.rules; }

  void AddParagraph(absl::string_view text) {
    std::string& comment = result_.plan.comment;
    if (!text.empty())
      absl::StrAppend(&comment, comment.empty() ? "" : "\n\n", text);
  }

  void AddSection(absl::string_view title,
                  const std::vector<std::string>& lines) {
    if (lines.empty()) return;
    AddParagraph(absl::StrCat(title, "\n  ", absl::StrJoin(lines, "\n  ")));
  }

  // Lists the suspects of these symptoms.
  void Offer(LogPlan::Verdict verdict, std::string warning,
             const std::vector<size_t>& indices) {
    result_.verdict = verdict;
    result_.warning = std::move(warning);
    std::vector<std::string> candidates;
    for (const size_t index : indices) {
      for (const Rule& rule : SuspectsFor(symptoms_[index].failure).rules) {
        std::string text = FormatRule(rule);
        if (std::ranges::count(candidates, text) == 0)
          candidates.push_back(std::move(text));
      }
    }
    AddParagraph(absl::StrCat("Beware: ", result_.warning, "."));
    AddSection(
        "Candidates, which `faultline from-log --try LOG -- COMMAND` runs:",
        candidates);
  }

  void WriteWithoutCause() {
    std::vector<size_t> all;
    for (size_t i = 0; i < symptoms_.size(); ++i) {
      const LoggedFailure& failure = symptoms_[i].failure;
      if (failure.event == IBV_EVENT_PORT_ACTIVE) continue;
      all.push_back(i);
      Expect(i,
             absl::StrCat(SuspectsFor(failure).follows,
                          "; optional until the plan has the cause"),
             /*optional=*/true);
    }
    if (all.empty()) return;
    Offer(LogPlan::Verdict::kCauseIsMissing,
          "the cause is missing: the log shows only consequences; look earlier "
          "in it, or in the peer's log or the kernel's",
          all);
  }

  void Expect(size_t index, absl::string_view why, bool optional) {
    Rule rule = ExpectationOf(symptoms_[index].failure);
    rule.optional = optional;
    rule.comment =
        absl::StrCat(symptoms_[index].Source(), "\nnot injected: ", why);
    if (std::ranges::count(rules(), rule) == 0)
      rules().push_back(std::move(rule));
  }

  Rule LikeliestRule(size_t index) const {
    Rule rule = SuspectsFor(symptoms_[index].failure).rules.front();
    rule.comment.insert(0, symptoms_[index].Source());
    if (rule.where != Noun::kAt && rule.schedule == Schedule()) {
      rule.schedule = Schedule::Nth(1);
      rule.comment += "\nguess: nth=1; the log does not say which one";
    }
    return rule;
  }

  bool Has(int LoggedFailure::* field, int value) const {
    return std::ranges::any_of(symptoms_, [&](const Symptom& symptom) {
      return symptom.failure.*field == value;
    });
  }

  void WriteFirstCause() {
    result_.verdict = LogPlan::Verdict::kCauseFound;
    Rule rule = LikeliestRule(roots_[0]);
    if (rule.where == Noun::kAt) {
      rules().push_back(
          {.name = kTrafficMoment,
           .where = Verb::kPostSend,
           .schedule = Schedule::Nth(1),
           .optional = true,
           .comment = "guess: the log does not say when; this marks a moment"});
    }
    // Retries that ran out show that the port stayed down for as long.
    if (rule.effect.action == Action::kPortDown &&
        Has(&LoggedFailure::event, IBV_EVENT_PORT_ACTIVE) &&
        !Has(&LoggedFailure::status, IBV_WC_RETRY_EXC_ERR)) {
      rule.select.until = {kTrafficMoment, absl::Seconds(1)};
      rule.comment += "\nguess: the port was down for 1s";
    }
    last_cause_ = rules().size();
    rules().push_back(std::move(rule));
    AddParagraph(
        "Each rule hits every host; narrow it with host=. Where a position is "
        "a guess,\n`faultline from-log --try LOG -- COMMAND` looks for the "
        "true one.");
  }

  void WriteOther(size_t index) {
    const Symptom& symptom = symptoms_[index];
    const std::string& first = symptoms_[roots_[0]].place;
    if (LinkBetween(symptoms_, roots_[0], index) == Causation::kBrings &&
        !symptom.failure.by_kernel) {
      return Expect(index, absl::StrCat("it follows from ", first),
                    /*optional=*/false);
    }
    std::string why(SuspectsFor(symptom.failure).follows);
    for (size_t cause = symptoms_.size(); cause-- > 0;) {
      if (LinkBetween(symptoms_, cause, index) == Causation::kNone) continue;
      why = absl::StrCat("it follows from ", symptoms_[cause].place);
    }
    if (why.empty()) {
      if (MayBeProbe(symptom.failure)) {
        why = "programs get over this";
      } else if (Rule rule = LikeliestRule(index);
                 rule.where == Noun::kAt || index < roots_[0]) {
        why = "it may be another cause";
        rivals_.push_back(index);
      } else {
        // After an event that fails its QP, a request can only be flushed.
        const Symptom& root = symptoms_[roots_[0]];
        if (symptom.log != root.log ||
            (root.failure.event != kAny && symptom.failure.status != kAny)) {
          rivals_.push_back(index);
        }
        return WriteLaterCause(std::move(rule));
      }
    }
    left_out_.push_back(absl::StrCat(symptom.place, " (", why,
                                     "): ", symptom.words.substr(0, 200)));
  }

  // It waits for the cause before it, which may well stop the program.
  void WriteLaterCause(Rule rule) {
    Rule& before = rules()[last_cause_];
    if (before.name.empty())
      before.name = absl::StrCat("cause", ++causes_named_);
    rule.select.after = Moment{before.name};
    rule.optional = true;
    last_cause_ = rules().size();
    rules().push_back(std::move(rule));
  }

  void WeighDoubts() {
    const Symptom& first = symptoms_[roots_[0]];
    std::string doubt(SuspectsFor(first.failure).doubt);
    if (!first.after_complaint.empty() && MayBePeersExit(first.failure)) {
      doubt = absl::StrCat("it may follow from ", first.after_complaint,
                           ", which was not understood");
    }
    if (!rivals_.empty()) {
      doubt = absl::StrCat("the cause may as well be at ",
                           symptoms_[rivals_[0]].place);
    }
    if (doubt.empty()) return WeighPlace();
    rivals_.insert(rivals_.begin(), roots_[0]);
    Offer(LogPlan::Verdict::kCannotTell,
          absl::StrCat("cannot tell the cause from ", first.place, ": ", doubt,
                       "; the plan has the likeliest"),
          rivals_);
  }

  // The kind of fault is clear, but perhaps not where it came.
  void WeighPlace() {
    const Symptom& first = symptoms_[roots_[0]];
    const Suspects suspects = SuspectsFor(first.failure);
    absl::string_view caveat = suspects.caveat;
    if (suspects.rules.front().where == Noun::kAt &&
        symptoms_[0].failure.call && symptoms_[0].log == first.log) {
      caveat = "a call had failed before it was reported";
    }
    if (caveat.empty()) return;
    result_.verdict = LogPlan::Verdict::kCannotTell;
    result_.warning = absl::StrCat(
        "cannot tell where in the run the failure of ", first.place,
        " came: ", caveat,
        "; the plan has the first place, and --try looks for the true one");
    AddParagraph(absl::StrCat("Beware: ", result_.warning, "."));
  }

  const Incident& incident_;
  const std::vector<Symptom>& symptoms_;
  const std::vector<size_t> roots_;
  LogPlan result_;
  std::vector<std::string> left_out_;
  std::vector<size_t> rivals_;  // Causes that may have come before the first.
  size_t last_cause_ = 0;       // An index into rules().
  int causes_named_ = 0;
};

}  // namespace

LogPlan PlanFor(const Incident& incident) {
  return LogPlanWriter(incident).Write();
}

std::string DescribeUnread(const Incident& incident) {
  if (incident.unread().empty()) return "";
  std::string text = absl::StrCat(
      "These lines look like RDMA trouble, but were not understood:\n  ",
      absl::StrJoin(incident.unread(), "\n  "));
  if (incident.unread_omitted() != 0) {
    absl::StrAppend(&text, "\n  and ", incident.unread_omitted(), " more");
  }
  return text;
}

}  // namespace faultline::faults
