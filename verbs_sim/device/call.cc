#include "verbs_sim/device/call.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "transport/verbs/names.h"
#include "verbs_sim/checks/guarded_access.h"

namespace faultline::sim::nic {
namespace {

// How long a destroy waits for another task to acknowledge its events.
constexpr Nanos kAcknowledgementPatience = kSecond;

bool IsChildOf(const Object& object, const Object& parent) {
  return std::any_of(object.parents.begin(), object.parents.end(),
                     [&](const auto& held) { return held.get() == &parent; });
}

}  // namespace

uint64_t PinnedBytes(uint64_t address, uint64_t length) {
  return (address % kPageBytes + length + kPageBytes - 1) / kPageBytes *
         kPageBytes;
}

void Call::Record(int error, absl::string_view reason) {
  const int saved_errno = errno;
  error_ = error;
  ++network_.counters().refusals;
  const absl::string_view verb = InfoOf(verb_).name;
  const std::string error_name = kErrnoNames.Name(error);
  process_.node.last_refusal =
      absl::StrCat(verb, subject_ == nullptr ? "" : " on ",
                   subject_ == nullptr ? "" : subject_->name, " gave ",
                   error_name, ": ", reason);
  if (network_.core().tracing()) {
    std::vector<TraceField> fields = {
        {"verb", verb}, {"errno", error_name}, {"reason", reason}};
    if (subject_ != nullptr) fields.push_back({"object", subject_->name});
    Trace(process_, "refusal", std::move(fields));
  }
  errno = saved_errno;
}

int Call::FailureCode() const {
  // An extended poll's results are part of its protocol.
  if (InfoOf(verb_).convention != FailureConvention::kErrno ||
      verb_ == Verb::kStartPoll) {
    return FailedResult<int>(verb_, error_);
  }
  const Profile profile = subject_ != nullptr
                              ? subject_->profile()
                              : network_.ProfileOf(process_.node, "");
  if (profile.error_convention == Profile::ErrorConvention::kMinusOne) {
    errno = error_;
    return -1;
  }
  if (sets_errno_ && !profile.stale_errno) errno = error_;
  return profile.error_convention == Profile::ErrorConvention::kNegative
             ? -error_
             : error_;
}

void Call::RefuseHandle(const Object* object, ObjectKind wanted) {
  if (process_.memory == nullptr) return Record(EIO, "the process has ended");
  if (object == nullptr) {
    return Record(EINVAL, absl::StrCat("the ", KindName(wanted),
                                       " handle is null or corrupt"));
  }
  if (object->kind != wanted) {
    return Record(EINVAL, absl::StrCat(object->name, " was given as the ",
                                       KindName(wanted)));
  }
  if (!IsOurs(*object)) {
    return Record(EINVAL, absl::StrCat(object->name, " is on another host"));
  }
  if (object->process.memory == nullptr) {
    return Record(EIO, absl::StrCat(object->name, " went with its process"));
  }
  Core& core = network_.core();
  const char* fate = object->life == Life::kOrphaned
                         ? "went when its context was closed "
                         : "was destroyed ";
  std::string details = core.StackOf(core.Here());
  if (!details.empty()) {
    details = absl::StrCat("  used at:\n", details, "  destroyed at:\n",
                           core.StackOf(object->ended));
  }
  object->Report(FindingKind::kUseAfterDestroy,
                 absl::StrCat(InfoOf(verb_).name, " got ", object->Introduce(),
                              ", which ", fate, core.Describe(object->ended)),
                 std::move(details));
  Record(EINVAL, absl::StrCat(object->name, " no longer exists"));
}

Object* Call::FindForAck(const void* handle, ObjectKind kind) {
  Object* object = network_.registry().Find(handle);
  if (object == nullptr || object->kind != kind || !IsOurs(*object) ||
      (!object->alive() && object->life != Life::kDying)) {
    RefuseHandle(object, kind);
    return nullptr;
  }
  if (object->destroyer != nullptr) {
    network_.core().scheduler().Wake(*object->destroyer);
  }
  return object;
}

bool Call::BelongsTo(const Context& context, const Object& object) {
  return object.context == &context ||
         Deny(EINVAL, object.name, " does not belong to ", context.name);
}

bool Call::Probe(uintptr_t address, size_t bytes, bool writable,
                 const char* name) {
  if (bytes == 0) return true;
  if (address == 0) return Deny(EINVAL, name, " is null");
  const uintptr_t page = address / kPageBytes;
  if (!IsAccessible(address, bytes, writable)) {
    return Deny(EFAULT, name, " points to no usable memory");
  }
  GoodPageFor(page) = PageTag(page, writable);
  return true;
}

bool Call::InRange(const char* name, int64_t value, int64_t least,
                   uint64_t most) {
  if (value < least) return Deny(EINVAL, name, " ", value, " is below ", least);
  return static_cast<uint64_t>(value) <= most ||
         Deny(EINVAL, name, " ", value, " is above the limit of ", most);
}

bool Call::DeviceLives(const Device& device) {
  return !device.dead || Deny(EIO, device.name, " is dead");
}

bool Call::HasRoom(const Device& device, ObjectKind kind, uint64_t limit) {
  if (limit == 0 && (kind == ObjectKind::kSrq || kind == ObjectKind::kMw)) {
    return Deny(EOPNOTSUPP, device.name, " has no ", KindName(kind), "s");
  }
  return device.live[static_cast<size_t>(kind)] < limit ||
         Deny(ENOMEM, device.name, " already has its limit of ", limit, " ",
              KindName(kind), "s");
}

bool Call::MayLock(const Device& device, uint64_t bytes, uint64_t returned) {
  const uint64_t held = process_.locked_bytes - returned;
  const uint64_t limit = device.profile.memlock;
  return (held <= limit && bytes <= limit - held) ||
         Deny(ENOMEM, "pinning ", bytes, " bytes beside the ", held,
              " already held would pass the memlock budget of ", limit);
}

bool Call::HasNoChildren(const Object& object) {
  constexpr int kMostListed = 8;
  if (object.children == 0) return true;
  std::string children;
  int count = 0;
  ForEachLive<Object>(process_.node, [&](const Object& other) {
    if (IsChildOf(other, object) && ++count <= kMostListed) {
      absl::StrAppend(&children, count == 1 ? "" : "; ", other.Introduce());
    }
  });
  if (count > kMostListed) {
    absl::StrAppend(&children, "; and ", count - kMostListed, " more");
  }
  return Deny(EBUSY, "it is still used by ", children);
}

bool Call::DeviceAllowsDestroy(const Object& object) {
  return !object.device.dead || object.context->allows_disassociated_destroy ||
         object.profile().allow_disassoc_destroy ||
         Deny(EIO, object.device.name,
              " is dead, and the kernel has already destroyed the object");
}

bool Call::MayDestroy(const Object& object) {
  return object.device.dead ? DeviceAllowsDestroy(object)
                            : HasNoChildren(object);
}

void Call::Destroy(Object& object) {
  Registry::Stop(object, Life::kDying);
  if (!object.async_events.balanced() || !object.cq_events.balanced()) {
    AwaitAcknowledgements(object);
  }
  network_.registry().Bury(object);
}

// libibverbs waits until the counts are equal, so a surplus blocks too.
void Call::AwaitAcknowledgements(Object& object) {
  Core& core = network_.core();
  const Nanos deadline = core.now() + kAcknowledgementPatience;
  object.destroyer = &core.scheduler().current_task();
  while ((object.async_events.owed() || object.cq_events.owed()) &&
         !core.options().external_clock &&
         core.scheduler().Block(deadline, "events to be acknowledged") ==
             WaitResult::kWoken) {
  }
  object.destroyer = nullptr;
  for (const auto& [count, events] :
       {std::pair(object.cq_events, "completion"),
        std::pair(object.async_events, "asynchronous")}) {
    if (count.balanced()) continue;
    object.Report(
        FindingKind::kUnackedEvent,
        absl::StrCat(InfoOf(verb_).name, " would block for ever on ",
                     object.Introduce(), ": ", events, " events read ",
                     count.read, ", acknowledged ", count.acknowledged));
  }
}

}  // namespace faultline::sim::nic
