#include "faults/inject/object_book.h"

#include <cstring>

namespace faultline::faults {
namespace {

Verb DestroyerFor(Verb maker) {
  switch (InfoOf(maker).family) {
    case Verb::kAllocPd:
      return Verb::kDeallocPd;
    case Verb::kRegMr:
      return Verb::kDeregMr;
    case Verb::kAllocMw:
      return Verb::kDeallocMw;
    case Verb::kCreateCompChannel:
      return Verb::kDestroyCompChannel;
    case Verb::kCreateCq:
      return Verb::kDestroyCq;
    case Verb::kCreateSrq:
      return Verb::kDestroySrq;
    case Verb::kCreateQp:
      return Verb::kDestroyQp;
    case Verb::kCreateAh:
      return Verb::kDestroyAh;
    default:
      return Verb::kCloseDevice;
  }
}

absl::string_view NameOfDevice(const ibv_device& device) {
  return {device.name, strnlen(device.name, sizeof(device.name))};
}

void DescribeChain(const Call& call, Occurrence& occurrence) {
  int& length = occurrence.chain_length;
  for (const ibv_recv_wr* wr = call.receives;
       wr != nullptr && length < kLongestChain; wr = wr->next) {
    ++length;
  }
  for (const ibv_send_wr* wr = call.sends;
       wr != nullptr && length < kLongestChain; wr = wr->next) {
    const auto opcode = static_cast<uint32_t>(NumberOf(wr->opcode));
    if (opcode < 32) occurrence.chain_opcodes |= 1U << opcode;
    if (length++ == 0 && opcode < 32) {
      occurrence.opcode = static_cast<int>(opcode);
    }
  }
}

}  // namespace

BookedObject* ObjectBook::Find(const void* handle) {
  const auto found = objects_.find(handle);
  return found == objects_.end() ? nullptr : &found->second;
}

void* ObjectBook::FindQp(const void* context, uint32_t qp_num) const {
  const auto found = qps_.find(KeyOf(context, qp_num));
  return found == qps_.end() ? nullptr : found->second;
}

uint32_t ObjectBook::OtherQpNumber(const void* context, uint32_t qp_num) const {
  const QpKey first = KeyOf(context, 0);
  for (auto qp = qps_.lower_bound(first);
       qp != qps_.end() && qp->first.first == first.first; ++qp) {
    if (qp->first.second != qp_num) return qp->first.second;
  }
  return 0;
}

void ObjectBook::Add(const Call& call, void* handle) {
  Remove(handle);  // A tombstone's address may be used again.
  BookedObject object;
  object.destroyer = DestroyerFor(call.verb);
  object.serial = ++objects_made_;
  object.holds = call.handles;
  if (call.device != nullptr) {
    object.context = handle;
    object.dev = Intern(NameOfDevice(*call.device));
  } else if (const BookedObject* parent = Find(call.subject())) {
    object.context = parent->context;
    object.dev = parent->dev;
  }
  if (object.destroyer == Verb::kDestroyCq) object.ordinal = ++cqs_made_;
  if (object.destroyer == Verb::kDeregMr) object.ordinal = ++mrs_made_;
  if (object.destroyer == Verb::kDestroyQp) {
    object.ordinal = ++qps_made_;
    object.qp_num = static_cast<ibv_qp*>(handle)->qp_num;
    object.type = call.qp_type;
    object.state = IBV_QPS_RESET;
    object.signals_all = call.signals_all;
    object.send_cq = call.send_cq;
    object.recv_cq = call.recv_cq;
    qps_[KeyOf(object.context, object.qp_num)] = handle;
  }
  objects_.emplace(handle, std::move(object));
}

void ObjectBook::Remove(const void* handle) {
  const BookedObject* object = Find(handle);
  if (object == nullptr) return;
  if (FindQp(object->context, object->qp_num) == handle) {
    qps_.erase(KeyOf(object->context, object->qp_num));
  }
  objects_.erase(handle);
}

void ObjectBook::Modify(const Call& call, absl::string_view peer) {
  BookedObject* qp = Find(call.subject());
  if (qp == nullptr) return;
  if (call.to != kAny) qp->state = call.to;
  if (call.port != kAny) qp->port = call.port;
  if (call.address != nullptr) qp->peer = peer;
  if (call.to == IBV_QPS_RESET) {
    qp->peer = {};
    qp->failed_by_rewriting = false;
    qp->sends.clear();
  }
}

void ObjectBook::Describe(const BookedObject& object, Occurrence& occurrence) {
  occurrence.dev = object.dev;
  if (object.destroyer == Verb::kDestroyCq) occurrence.cq = object.ordinal;
  if (object.destroyer == Verb::kDeregMr) occurrence.mr = object.ordinal;
  if (object.destroyer != Verb::kDestroyQp) return;
  occurrence.qp = object.ordinal;
  occurrence.port = object.port;
  occurrence.peer = object.peer;
  occurrence.state = object.state;
  if (occurrence.where.is_call()) occurrence.type = object.type;
}

Occurrence ObjectBook::Describe(const Call& call) {
  Occurrence occurrence = {.where = call.verb, .to = call.to};
  if (const BookedObject* subject = Find(call.subject())) {
    Describe(*subject, occurrence);
  } else if (call.verb == Verb::kOpenDevice && call.device != nullptr) {
    occurrence.dev = Intern(NameOfDevice(*call.device));
  }
  if (call.port != kAny) occurrence.port = call.port;
  const Verb family = InfoOf(call.verb).family;
  if (family == Verb::kModifyQp) occurrence.from = occurrence.state;
  if (family == Verb::kCreateCq) occurrence.cq = cqs_made_ + 1;
  if (family == Verb::kRegMr) occurrence.mr = mrs_made_ + 1;
  if (family == Verb::kCreateQp) {
    occurrence.qp = qps_made_ + 1;
    occurrence.type = call.qp_type;
  }
  DescribeChain(call, occurrence);
  return occurrence;
}

int ObjectBook::GoneErrno(const Call& call) {
  for (size_t i = 0; i < call.handle_count; ++i) {
    const BookedObject* object = Find(call.handles[i]);
    if (object != nullptr && object->gone_errno != 0) return object->gone_errno;
  }
  return 0;
}

absl::string_view ObjectBook::Intern(absl::string_view text) {
  return *texts_.emplace(text).first;
}

}  // namespace faultline::faults
