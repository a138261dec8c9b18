#include "faults/logs/rule_writer.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cerrno>
#include <initializer_list>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "faults/plan/actions.h"
#include "faults/plan/errnos.h"
#include "transport/verbs/names.h"
#include "transport/verbs/verb_traits.h"

namespace faultline::faults {
namespace {

// The moment at which ports and devices fail.
constexpr const char* kTrafficMoment = "traffic";

bool IsIn(int value, absl::Span<const int> values) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

bool IsOneOf(Where call, std::initializer_list<Verb> verbs) {
  return call.noun == Noun::kVerb &&
         std::find(verbs.begin(), verbs.end(), call.verb) != verbs.end();
}

template <typename... Pieces>
void Remark(Rule& rule, const Pieces&... pieces) {
  absl::StrAppend(&rule.comment, "\n", pieces...);
}

// Wider than ErrnosOf, which leaves out what only a wrong caller or an unusual
// provider gets.
bool IsBelievable(Where call, int error) {
  if (call.noun == Noun::kCmCall || IsIn(error, ErrnosOf(call)) ||
      IsIn(error,
           {EINVAL, ENOMEM, EIO, EPERM, EACCES, EFAULT, ENODEV, ENOSPC, ENOSYS,
            EOPNOTSUPP, EPROTONOSUPPORT, EREMOTEIO, ETIMEDOUT})) {
    return true;
  }
  if (IsOneOf(call, {Verb::kModifyQp, Verb::kCreateAh})) {
    return IsIn(error, {EHOSTUNREACH, ENETDOWN, EADDRNOTAVAIL, ENXIO, ENODATA});
  }
  if (error == EMFILE || error == ENFILE) {
    return IsOneOf(call, {Verb::kGetDeviceList, Verb::kQueryGid});
  }
  if (IsOneOf(call, {Verb::kOpenDevice, Verb::kGetDeviceList})) {
    return error == ENOENT;
  }
  return error == EAGAIN && !internal::IsDestroy(call.verb) &&
         call.verb != Verb::kPollCq;
}

// Only the side that sent a request can be told these.
bool IsRequesterStatus(int status) {
  return IsIn(status, {IBV_WC_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR,
                       IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_INV_REQ_ERR,
                       IBV_WC_REM_OP_ERR, IBV_WC_BAD_RESP_ERR,
                       IBV_WC_MW_BIND_ERR, IBV_WC_RESP_TIMEOUT_ERR});
}

void Expect(Rule& rule, absl::string_view reason) {
  rule.expect = true;
  Remark(rule, "not injected: ", reason);
}

void Place(const std::vector<Rule>& rules, Rule& rule) {
  if (rule.schedule.kind != Schedule::Kind::kAlways) return;
  // Of two rules that are due at once only the first would fire.
  const auto rivals = std::ranges::count_if(rules, [&](const Rule& earlier) {
    const Selectors& a = earlier.select;
    const Selectors& b = rule.select;
    return !earlier.expect && earlier.where == rule.where &&
           (a.to == b.to || a.to == kAny || b.to == kAny) &&
           (a.queue == b.queue || a.queue == kAny || b.queue == kAny) &&
           a.type == b.type;
  });
  rule.schedule = Schedule::Nth(rivals + 1);
  Remark(rule, "guess: nth=", rivals + 1, "; the log does not say which one");
}

bool Injects(const std::vector<Rule>& rules, Action action) {
  return std::ranges::any_of(rules, [&](const Rule& rule) {
    return !rule.expect && rule.effect.action == action;
  });
}

// This and the next three return false if nothing went wrong after all.
bool WriteCall(const LoggedFailure& failure, const std::vector<Rule>& rules,
               Rule& rule) {
  const Where call = *failure.call;
  if (!CanFail(call) ||
      (failure.error == EAGAIN &&
       IsOneOf(call, {Verb::kGetCqEvent, Verb::kGetAsyncEvent}))) {
    return false;
  }
  int error = failure.error;
  if (error == 0 || (failure.may_be_stale && !IsBelievable(call, error))) {
    const std::vector<int> usual = ErrnosOf(call);
    error = usual.empty() ? EINVAL : usual.front();
    Remark(rule, "guess: ", kErrnoNames.Name(error), "; the errno is unknown",
           failure.error == 0
               ? ""
               : absl::StrCat(", as ", kErrnoNames.Name(failure.error),
                              " is stale: this verb does not give it"));
  }
  rule.where = call;
  rule.select.to = failure.to;
  rule.effect = Effect::Errno(error);
  if (error == EBUSY &&
      IsOneOf(call, {Verb::kDestroyCq, Verb::kDestroySrq, Verb::kDeallocPd,
                     Verb::kDestroyCompChannel, Verb::kCloseDevice})) {
    Expect(rule,
           "it follows when something that uses the object is left alive");
  } else if (error == EIO && Injects(rules, Action::kDeviceFatal)) {
    Expect(rule, "it follows from the device's death");
  }
  return true;
}

bool WriteCompletion(const LoggedFailure& failure,
                     const std::vector<Rule>& rules, Rule& rule) {
  rule.where = Noun::kCompletion;
  rule.effect.action = Action::kStatus;
  rule.effect.status = failure.status;
  if (failure.status == IBV_WC_WR_FLUSH_ERR) {
    Expect(rule, "requests are flushed once their QP has failed");
    return true;
  }
  if (failure.status == IBV_WC_RETRY_EXC_ERR &&
      Injects(rules, Action::kPortDown) && !Injects(rules, Action::kPortUp)) {
    Expect(rule, "it follows from the port going down");
    return true;
  }
  rule.effect.vendor_err = failure.vendor_err;
  rule.select.queue = failure.queue == kAny && IsRequesterStatus(failure.status)
                          ? kSendQueue
                          : failure.queue;
  rule.select.opcode = failure.opcode;
  if (failure.completed) {
    rule.schedule = Schedule::Nth(*failure.completed + 1);
    Remark(rule, "guess: nth=", *failure.completed + 1, ", as ",
           *failure.completed,
           " had completed; it is less if not all were signaled");
  }
  return true;
}

bool WriteEvent(const LoggedFailure& failure, std::vector<Rule>& rules,
                Rule& rule) {
  Action action = ActionThatRaises(failure.event).value_or(Action::kPass);
  if (action == Action::kPortUp && !Injects(rules, Action::kPortDown)) {
    action = Action::kPass;
  }
  if (action == Action::kPass) {
    rule.where = Noun::kEvent;
    rule.select.type = failure.event;
    Expect(rule, "the NIC raises it when a queue fails");
    return IsIn(failure.event,
                {IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR,
                 IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_SRQ_ERR,
                 IBV_EVENT_QP_LAST_WQE_REACHED});
  }
  if (!Injects(rules, Action::kPass)) {
    Rule moment = {.name = kTrafficMoment, .where = Verb::kPostSend};
    moment.comment = "guess: the log does not say when; this marks a moment";
    moment.optional = true;
    Place(rules, moment);
    moment.comment.resize(moment.comment.find('\n'));
    rules.push_back(std::move(moment));
  }
  rule.where = Noun::kAt;
  rule.at.name = kTrafficMoment;
  rule.effect.action = action;
  if (action == Action::kPortUp) rule.at.offset = absl::Seconds(1);
  Remark(rule, action == Action::kPortUp ? "guess: the port was down for 1s"
                                         : "guess: it came in mid-transfer");
  return true;
}

bool WriteCmEvent(const LoggedFailure& failure, Rule& rule) {
  // Each failure, and the event that comes in its place when all is well.
  static constexpr auto kInsteadOf =
      std::to_array<std::pair<absl::string_view, absl::string_view>>(
          {{"ADDR_ERROR", "ADDR_RESOLVED"},
           {"ROUTE_ERROR", "ROUTE_RESOLVED"},
           {"CONNECT_ERROR", "ESTABLISHED"},
           {"UNREACHABLE", "ESTABLISHED"},
           {"REJECTED", "ESTABLISHED"}});
  for (const auto& [error, success] : kInsteadOf) {
    if (kCmEventNames.Find(failure.cm_event) != error) continue;
    rule.where = Noun::kCmEvent;
    rule.select.type = kCmEventNames.Parse(success).value_or(kAny);
    rule.effect.action = Action::kBecome;
    rule.effect.type = failure.cm_event;
    return true;
  }
  return false;
}

}  // namespace

void AddRuleFor(const LoggedFailure& failure, std::string source,
                std::vector<Rule>& rules) {
  assert(failure.call || failure.status != kAny || failure.event != kAny ||
         failure.cm_event != kAny);
  Rule rule;
  rule.comment = std::move(source);
  if (!failure.guess.empty()) Remark(rule, "guess: ", failure.guess);
  const bool has_cause = !std::ranges::all_of(rules, &Rule::expect);
  bool failed = false;
  if (failure.call) {
    failed = WriteCall(failure, rules, rule);
  } else if (failure.status != kAny) {
    failed = WriteCompletion(failure, rules, rule);
  } else if (failure.event != kAny) {
    failed = WriteEvent(failure, rules, rule);
  } else {
    failed = WriteCmEvent(failure, rule);
  }
  if (!failed) return;
  rule.optional = !rule.expect && has_cause;
  // Two failures can come to one rule once the guesses are made.
  for (const Rule& earlier : rules) {
    if (earlier.expect == rule.expect && earlier.where == rule.where &&
        earlier.select == rule.select && earlier.effect == rule.effect) {
      return;
    }
  }
  if (!rule.expect && rule.where.noun != Noun::kAt) Place(rules, rule);
  rules.push_back(std::move(rule));
}

}  // namespace faultline::faults
