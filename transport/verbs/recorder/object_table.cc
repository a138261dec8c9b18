#include "transport/verbs/recorder/object_table.h"

namespace faultline::internal {

ObjectId ObjectTable::Add(Object object, ObjectId parent) {
  object.id.number = ++made_[static_cast<size_t>(object.id.kind)];
  if (object.id.kind == HandleKind::kContext) {
    object.context = object.id.number;
  } else if (const Object* from = Find(parent)) {
    object.context = from->context;
  }
  const Object*& at_address = by_address_[object.address];
  // Whatever was at this address has gone, even if its destroy said otherwise.
  if (at_address != nullptr) Retire(at_address->id);
  at_address = &objects_.emplace(object.id, object).first->second;
  if (object.id.kind == HandleKind::kQp) by_qpn_[QpnKey(object)] = at_address;
  return object.id;
}

void ObjectTable::Retire(ObjectId id) {
  const auto retire = [this](Object& object) {
    if (object.alive) gone_.push_back(&object);
    object.alive = false;
  };
  if (id.kind == HandleKind::kContext) {
    // Children first, so that none outlasts the record of its parents.
    for (auto it = objects_.rbegin(); it != objects_.rend(); ++it) {
      if (it->second.context == id.number) retire(it->second);
    }
  } else if (Object* object = Find(id)) {
    retire(*object);
  }
}

std::optional<ObjectId> ObjectTable::ForgetOne(size_t kept) {
  if (gone_.size() <= kept) return std::nullopt;
  const Object* object = gone_.front();
  gone_.pop_front();
  const auto unlist = [object](Index& index, int64_t key) {
    const auto it = index.find(key);
    if (it != index.end() && it->second == object) index.erase(it);
  };
  unlist(by_address_, AddressKey(*object));
  unlist(by_qpn_, QpnKey(*object));
  const ObjectId id = object->id;
  objects_.erase(id);
  return id;
}

ObjectTable::Object* ObjectTable::Find(ObjectId id) {
  const auto it = objects_.find(id);
  return it == objects_.end() ? nullptr : &it->second;
}

void ObjectTable::Number(Arguments& arguments, uint64_t when) const {
  for (Argument& argument : arguments.values) {
    if (argument.kind == HandleKind::kNone) continue;
    const Object wanted{.id = {argument.kind}, .address = argument.value};
    argument.value = LookUp(by_address_, AddressKey, wanted, when).number;
  }
}

ObjectId ObjectTable::QpOf(ObjectId cq, uint32_t qpn, uint64_t when) const {
  const auto it = objects_.find(cq);
  const int64_t context = it == objects_.end() ? 0 : it->second.context;
  const Object wanted{.id = {HandleKind::kQp}, .context = context, .qpn = qpn};
  return LookUp(by_qpn_, QpnKey, wanted, when);
}

ObjectId ObjectTable::LookUp(const Index& index,
                             int64_t (*key_of)(const Object&),
                             const Object& wanted, uint64_t when) const {
  const auto matches = [&](const Object* object) {
    return object->id.kind == wanted.id.kind && object->made_at <= when &&
           key_of(*object) == key_of(wanted);
  };
  const auto latest = index.find(key_of(wanted));
  if (latest == index.end()) return wanted.id;
  if (matches(latest->second)) return latest->second->id;
  for (auto it = gone_.rbegin(); it != gone_.rend(); ++it) {
    if (matches(*it)) return (*it)->id;
  }
  return wanted.id;
}

}  // namespace faultline::internal
