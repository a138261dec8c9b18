#include "faults/inject/call_faults.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <string>

#include "absl/strings/str_cat.h"
#include "faults/inject/matching.h"
#include "faults/plan/errnos.h"

namespace faultline::faults {
namespace {

std::string AddressText(const ibv_ah_attr& address) {
  if (address.is_global == 0) return absl::StrCat(address.dlid);
  in6_addr gid;
  std::memcpy(&gid, address.grh.dgid.raw, sizeof(gid));
  std::array<char, INET6_ADDRSTRLEN> text = {};
  const bool v4 = IN6_IS_ADDR_V4MAPPED(&gid);
  inet_ntop(v4 ? AF_INET : AF_INET6, &gid.s6_addr[v4 ? 12 : 0], text.data(),
            text.size());
  return text.data();
}

int DestroyBelow(Verbs& below, Verb destroyer, void* handle) {
  switch (destroyer) {
    case Verb::kDestroyQp:
      return below.DestroyQp(static_cast<ibv_qp*>(handle));
    case Verb::kDestroyCq:
      return below.DestroyCq(static_cast<ibv_cq*>(handle));
    case Verb::kDestroySrq:
      return below.DestroySrq(static_cast<ibv_srq*>(handle));
    case Verb::kDestroyAh:
      return below.DestroyAh(static_cast<ibv_ah*>(handle));
    case Verb::kDestroyCompChannel:
      return below.DestroyCompChannel(static_cast<ibv_comp_channel*>(handle));
    case Verb::kDeregMr:
      return below.DeregMr(static_cast<ibv_mr*>(handle));
    case Verb::kDeallocMw:
      return below.DeallocMw(static_cast<ibv_mw*>(handle));
    case Verb::kDeallocPd:
      return below.DeallocPd(static_cast<ibv_pd*>(handle));
    default:
      return below.CloseDevice(static_cast<ibv_context*>(handle));
  }
}

uint64_t BitOf(Verb verb) { return uint64_t{1} << static_cast<unsigned>(verb); }

}  // namespace

CallFaults::CallFaults(LayerState& layer) : layer_(layer) {
  for (const Rule& rule : layer.injector.plan().rules) {
    if (rule.select.state == kAny && rule.select.from == kAny) continue;
    for (const VerbInfo& info : kAllVerbs) {
      if (Covers(rule.where, info.verb)) asks_state_ |= BitOf(info.verb);
    }
  }
}

int CallFaults::GoneErrno(const Call& call) {
  if (!has_tombstones()) return 0;
  const std::lock_guard lock(layer_.mutex);
  // An object that still exists below needs its acknowledgements.
  const BookedObject* subject = layer_.book.Find(call.subject());
  if (call.verb == Verb::kAckCqEvents && subject != nullptr &&
      subject->destroy_deferred) {
    return 0;
  }
  return layer_.book.GoneErrno(call);
}

Occurrence CallFaults::Describe(const Call& call) {
  std::string peer;
  if (call.address != nullptr) {
    peer = layer_.options.peer_of ? layer_.options.peer_of(*call.address)
                                  : AddressText(*call.address);
  }
  std::unique_lock lock(layer_.mutex);
  Occurrence occurrence = layer_.book.Describe(call);
  if (call.address != nullptr) occurrence.peer = layer_.book.Intern(peer);
  lock.unlock();

  // A QP fails by itself, so only the NIC knows its state.
  if ((asks_state_ & BitOf(call.verb)) != 0 && occurrence.state != kAny &&
      GoneErrno(call) == 0) {
    ibv_qp_attr attr = {};
    ibv_qp_init_attr init_attr = {};
    if (layer_.below.QueryQp(static_cast<ibv_qp*>(call.subject()), &attr,
                             IBV_QP_STATE, &init_attr) == 0) {
      occurrence.state = attr.qp_state;
      if (occurrence.from != kAny) occurrence.from = attr.qp_state;
    }
  }
  return occurrence;
}

CallVerdict CallFaults::Before(const Call& call) {
  CallVerdict verdict;
  const bool wanted = layer_.injector.Wants(call.verb);
  if (wanted || call.address != nullptr) verdict.occurrence = Describe(call);
  if (const int error = GoneErrno(call); error != 0) {
    verdict.forward = false;
    verdict.error = error;
    if (wanted) {
      layer_.injector.Observe(layer_.party, verdict.occurrence, Action::kErrno,
                              error);
    }
    return verdict;
  }
  if (wanted) {
    if (const Rule* rule =
            layer_.injector.Match(layer_.party, verdict.occurrence)) {
      Obey(*rule, call, verdict);
    }
  }
  if (!verdict.forward) {
    layer_.injector.Observe(layer_.party, verdict.occurrence, Action::kIgnore);
  } else if (IsDestroy(call.verb)) {
    if (has_tombstones()) DestroyDeferredChildren(call.subject());
    const std::lock_guard lock(layer_.mutex);
    const BookedObject* object = layer_.book.Find(call.subject());
    if (object != nullptr) verdict.serial = object->serial;
  }
  return verdict;
}

void CallFaults::Obey(const Rule& rule, const Call& call,
                      CallVerdict& verdict) {
  const Effect& effect = rule.effect;
  const bool destroys = IsDestroy(call.verb);
  if (destroys && (effect.action == Action::kHang ||
                   (rule.schedule.is_permanent() && effect.error != 0))) {
    SetExcuse(call.subject(), Excuse::kWhileFaulting);
  }
  verdict.error = layer_.injector.Stall(rule, layer_.platform);
  verdict.forward = verdict.error == 0 && effect.action != Action::kIgnore;
  // bad_wr has to name a request, so the last is never accepted.
  verdict.accept = std::clamp(effect.accept, 0,
                              std::max(verdict.occurrence.chain_length - 1, 0));
  if (!destroys) return;
  if (effect.gone) {
    Bury(call.subject(), call.verb, verdict.error);
  } else if (effect.action == Action::kIgnore) {
    SetExcuse(call.subject(), Excuse::kAlways);
  }
}

void CallFaults::After(const Call& call, const CallVerdict& verdict, void* made,
                       int error) {
  const int saved_errno = errno;
  if (error == 0) {
    const std::lock_guard lock(layer_.mutex);
    if (made != nullptr) {
      layer_.book.Add(call, made);
    } else if (call.verb == Verb::kModifyQp) {
      layer_.book.Modify(call, verdict.occurrence.peer);
    } else if (IsDestroy(call.verb)) {
      // Another thread may already have made an object at the same address.
      const BookedObject* object = layer_.book.Find(call.subject());
      if (object != nullptr && object->serial == verdict.serial) {
        layer_.book.Remove(call.subject());
      }
    }
  }
  if (layer_.injector.Wants(call.verb)) {
    layer_.injector.Observe(layer_.party, verdict.occurrence,
                            error == 0 ? Action::kPass : Action::kErrno, error);
  }
  errno = saved_errno;
}

void CallFaults::SetExcuse(const void* handle, Excuse excuse) {
  std::unique_lock lock(layer_.mutex);
  BookedObject* object = layer_.book.Find(handle);
  if (object == nullptr) return;
  const bool was_excused = object->excuse != Excuse::kNone;
  object->excuse = excuse;
  lock.unlock();
  if (layer_.options.suppress_leak &&
      was_excused != (excuse != Excuse::kNone)) {
    layer_.options.suppress_leak(handle, !was_excused);
  }
}

bool CallFaults::Excuses(const void* handle) {
  std::unique_lock lock(layer_.mutex);
  const BookedObject* object = layer_.book.Find(handle);
  if (object == nullptr) return false;
  const Excuse excuse = object->excuse;
  Occurrence destroy = {.where = object->destroyer};
  ObjectBook::Describe(*object, destroy);
  lock.unlock();
  return excuse == Excuse::kAlways ||
         (excuse == Excuse::kWhileFaulting && !layer_.injector.stopped()) ||
         layer_.injector.RefusesForGood(layer_.party, destroy);
}

void CallFaults::Bury(void* handle, Verb destroyer, int error) {
  std::unique_lock lock(layer_.mutex);
  BookedObject* object = layer_.book.Find(handle);
  const bool known = object != nullptr;
  if (known) object->gone_errno = error;
  has_tombstones_ = true;
  lock.unlock();

  // A real provider frees the handle, which the caller may still read and whose
  // address a new object could take. The simulator's handles stay readable.
  if (layer_.injector.target() != Target::kHardware) {
    SetExcuse(handle, Excuse::kNone);
    DestroyDeferredChildren(handle);
    if (DestroyBelow(layer_.below, destroyer, handle) == 0) return;
  }
  if (!known) return;
  if (destroyer == Verb::kDestroyQp) {
    ibv_qp_attr attr = {};
    attr.qp_state = IBV_QPS_ERR;
    layer_.below.ModifyQp(static_cast<ibv_qp*>(handle), &attr, IBV_QP_STATE);
  }
  SetExcuse(handle, Excuse::kAlways);
  lock.lock();
  if ((object = layer_.book.Find(handle)) == nullptr) return;
  object->destroy_deferred = true;
  deferred_.push_back(handle);
}

void CallFaults::DestroyDeferredChildren(const void* parent) {
  std::unique_lock lock(layer_.mutex);
  for (void* handle : std::vector(deferred_)) {
    BookedObject* child = layer_.book.Find(handle);
    if (child == nullptr || !child->destroy_deferred || handle == parent ||
        (child->context != parent &&
         std::count(child->holds.begin(), child->holds.end(), parent) == 0)) {
      continue;
    }
    child->destroy_deferred = false;  // Claims it.
    const Verb destroyer = child->destroyer;
    lock.unlock();
    DestroyDeferredChildren(handle);
    const bool destroyed = DestroyBelow(layer_.below, destroyer, handle) == 0;
    lock.lock();
    if (destroyed) {
      std::erase(deferred_, handle);
    } else if ((child = layer_.book.Find(handle)) != nullptr) {
      child->destroy_deferred = true;
    }
  }
}

}  // namespace faultline::faults
